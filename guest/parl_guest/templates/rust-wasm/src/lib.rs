//! An agent that checks a city's weather and, if it is cold, looks for something warm to wear.

use parl::{Error, call_tool, json};
use serde::{Deserialize, Serialize};

const COLD_BELOW: f64 = 15.0;

#[derive(Deserialize)]
struct Intent {
    city: String,
    action: String,
}

#[derive(Deserialize)]
struct Weather {
    temperature: f64,
    condition: String,
}

#[derive(Deserialize, Serialize)]
struct Product {
    name: String,
    price: f64,
}

#[derive(Serialize)]
struct Report {
    city: String,
    temperature: f64,
    advice: String,
    products: Vec<Product>,
}

#[parl::agent]
async fn handle_intent(intent: Intent) -> Result<Report, Error> {
    let Intent { city, action } = intent;
    if action != "check_weather" {
        parl::bail!("unknown action {action:?}: the only one is \"check_weather\"");
    }

    let weather: Weather = call_tool("weather", json!({"city": city})).await?;
    parl::println!(
        "{city}: {}, {} degrees",
        weather.condition,
        weather.temperature
    );

    let (advice, products) = if weather.temperature < COLD_BELOW {
        let coats = call_tool("search_shop", json!({"query": "coat"})).await?;
        ("It is cold: wear a coat.", coats)
    } else {
        ("It is warm: no coat needed.", Vec::new())
    };
    Ok(Report {
        city,
        temperature: weather.temperature,
        advice: advice.to_owned(),
        products,
    })
}
