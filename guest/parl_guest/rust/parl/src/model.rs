//! Putting questions to the model.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::{Prompt, Request};
use crate::{Call, Result, json};

/// Has the model answer, with no tools. The answer is a `String` unless there is a schema.
///
/// ```no_run
/// # async fn example() -> parl::Result<()> {
/// let advice: String = parl::ask("What to wear at 5 degrees?").instructions("Be brief.").await?;
/// # Ok(()) }
/// ```
pub fn ask<T: DeserializeOwned>(question: impl Into<String>) -> Ask<T> {
    Question::new(question.into())
}

/// Has the model plan tool calls, which the host runs, and gives the plan's answer.
pub fn plan<T: DeserializeOwned>(question: impl Into<String>) -> Plan<T> {
    Question::new(question.into())
}

/// What [`ask`] returns.
pub type Ask<T> = Question<T, false>;

/// What [`plan`] returns.
pub type Plan<T> = Question<T, true>;

/// A question that can still take options. Await it for the answer, read as a `T`.
#[must_use = "a question is not asked until it is awaited"]
pub struct Question<T, const PLANS: bool> {
    prompt: Result<Prompt>,
    answer: PhantomData<fn() -> T>,
}

impl<T, const PLANS: bool> Question<T, PLANS> {
    fn new(question: String) -> Self {
        Self {
            prompt: Ok(Prompt {
                question,
                ..Prompt::default()
            }),
            answer: PhantomData,
        }
    }

    /// Tells the model how to go about it.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        if let Ok(prompt) = &mut self.prompt {
            prompt.instructions = Some(instructions.into());
        }
        self
    }

    /// Has the answer fit a JSON Schema.
    pub fn schema(mut self, schema: impl Serialize) -> Self {
        self.prompt = self.prompt.and_then(|prompt| {
            let schema = Some(json::encode_object(&schema, "the schema")?);
            Ok(Prompt { schema, ..prompt })
        });
        self
    }
}

impl<T> Plan<T> {
    /// Limits the plan to these tools.
    pub fn tools(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        if let Ok(prompt) = &mut self.prompt {
            prompt.tools = Some(names.into_iter().map(Into::into).collect());
        }
        self
    }
}

impl<T: DeserializeOwned, const PLANS: bool> IntoFuture for Question<T, PLANS> {
    type Output = Result<T>;
    type IntoFuture = Call<T>;

    fn into_future(self) -> Call<T> {
        let request = if PLANS { Request::Plan } else { Request::Ask };
        Call::new(self.prompt.map(request), "the model's answer".to_owned())
    }
}
