//! An agent for tests and benchmarks. Its intent, `{"do": NAME, ...}`, picks what it does.

mod faults;
mod sdk;

use std::pin::Pin;
use std::time::Duration;

use parl::{Error, Result, Value, call_tool, json};
use serde::de::DeserializeOwned;

#[parl::agent]
async fn handle_intent(intent: Value) -> Result<Value> {
    perform(&intent).await
}

fn field<T: DeserializeOwned>(intent: &Value, name: &str) -> Result<T> {
    T::deserialize(&intent[name]).map_err(|error| Error::new(format!("{name}: {error}")))
}

fn steps(intent: &Value) -> Result<impl Iterator<Item = Step<'_>>> {
    let steps = intent["steps"].as_array().ok_or("steps must be a list")?;
    Ok(steps.iter().map(perform))
}

type Step<'a> = Pin<Box<dyn Future<Output = Result<Value>> + 'a>>;

fn perform(intent: &Value) -> Step<'_> {
    Box::pin(async move {
        let text = |name| field::<String>(intent, name);
        let number = |name| field::<usize>(intent, name);
        Ok(match text("do")?.as_str() {
            "echo" => intent.clone(),
            "call" => call_tool(&text("tool")?, &intent["args"]).await?,
            "try" => call_tool(&text("tool")?, &intent["args"])
                .await
                .unwrap_or_else(|error| error.message().into()),
            "chain" => in_turn(numbered_calls(intent)?).await?,
            "fan" => Value::Array(parl::try_join_all(numbered_calls(intent)?).await?),
            "script" => in_turn(steps(intent)?).await?,
            "all" => Value::Array(parl::try_join_all(steps(intent)?).await?),
            "race" => parl::race(steps(intent)?).await?,
            "ask" => with_options(parl::ask(text("question")?), intent).await?,
            "plan" => {
                let plan = with_options(parl::plan(text("question")?), intent);
                match field::<Option<Vec<String>>>(intent, "tools")? {
                    Some(tools) => plan.tools(tools).await?,
                    None => plan.await?,
                }
            }
            "agent" => parl::call_agent(&text("name")?, &intent["intent"]).await?,
            "sleep" => {
                let start = parl::parl_clock_now();
                parl::sleep(Duration::from_millis(field(intent, "ms")?)).await;
                parl::parl_clock_now().saturating_sub(start).into()
            }
            "receive" => parl::receive(&text("name")?).await?,
            "clock" => parl::parl_clock_now().into(),
            "random" => parl::random_u64().into(),
            "log" => {
                parl::println!("{}", text("text")?);
                Value::Null
            }
            "fail" => return Err(text("error")?.into()),
            "loop" => faults::spin(),
            "bomb" => faults::bomb(),
            "recurse" => faults::recurse(0).into(),
            "panic" => panic!(
                "{}",
                intent["text"].as_str().unwrap_or("the probe panicked")
            ),
            "big" => "x".repeat(number("bytes")?).into(),
            "hold" => {
                faults::hold(number("bytes")?);
                Value::Null
            }
            other => sdk::perform(other, intent).await?,
        })
    })
}

fn numbered_calls(intent: &Value) -> Result<impl Iterator<Item = parl::Call<Value>>> {
    let (tool, count): (String, u64) = (field(intent, "tool")?, field(intent, "n")?);
    Ok((0..count).map(move |n| call_tool(&tool, json!({"n": n}))))
}

async fn in_turn(futures: impl Iterator<Item: Future<Output = Result<Value>>>) -> Result<Value> {
    let mut outputs = Vec::new();
    for future in futures {
        outputs.push(future.await?);
    }
    Ok(Value::Array(outputs))
}

fn with_options<const PLANS: bool>(
    mut question: parl::Question<Value, PLANS>,
    intent: &Value,
) -> parl::Question<Value, PLANS> {
    if let Some(instructions) = intent["instructions"].as_str() {
        question = question.instructions(instructions);
    }
    match &intent["schema"] {
        Value::Null => question,
        schema => question.schema(schema),
    }
}
