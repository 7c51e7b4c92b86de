//! Calling tools and other agents, and receiving messages.

use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::mailbox::Ticket;
use crate::wire::{Json, Request};
use crate::{Error, ErrorKind, Result, json};

/// Calls a tool and reads its output as a `T`.
///
/// `args` is anything that serde writes as an object, or `()` for none. The host has already
/// applied the tool's retries and fallback when this gives an error.
pub fn call_tool<T: DeserializeOwned>(name: &str, args: impl Serialize) -> Call<T> {
    let args = json::encode_object(&args, &format!("the arguments of {name}"));
    let tool = name.to_owned();
    let request = args.map(|args| Request::Call { tool, args });
    Call::new(request, format!("the output of {name}"))
}

/// Runs another agent and reads its output as a `T`. `intent` is as `args` in [`call_tool`].
pub fn call_agent<T: DeserializeOwned>(name: &str, intent: impl Serialize) -> Call<T> {
    let intent = json::encode_object(&intent, &format!("the intent for {name}"));
    let output = format!("the output of {name}");
    let name = name.to_owned();
    Call::new(intent.map(|intent| Request::Agent { name, intent }), output)
}

/// Waits for the next message of that name, and reads its value as a `T`.
///
/// To give up after a while, wrap it in [`timeout`](crate::timeout). A message that comes later is
/// kept for the next `receive`.
pub fn receive<T: DeserializeOwned>(name: &str) -> Call<T> {
    let what = format!("the message {name}");
    let name = name.to_owned();
    Call::new(Ok(Request::Receive { name }), what)
}

/// A result to come from the host.
///
/// The call starts when it is first awaited or joined. Dropping it after that cancels it, though
/// a write that has begun goes on.
#[must_use = "a call does not start until it is awaited"]
pub struct Call<T> {
    state: State,
    /// What to call the output if it is not a `T`.
    what: String,
    output: PhantomData<fn() -> T>,
}

enum State {
    Unsent(Result<Request>),
    Sent(Ticket),
    Ended,
}

impl<T> Call<T> {
    pub(crate) fn new(request: Result<Request>, what: String) -> Self {
        Self {
            state: State::Unsent(request),
            what,
            output: PhantomData,
        }
    }
}

impl<T: DeserializeOwned> Future for Call<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let output = ready!(self.state.poll(context))?;
        Poll::Ready(json::decode(output.as_deref(), &self.what))
    }
}

// Apart from `Call`, so that the module has one copy rather than one for each output type.
impl State {
    fn poll(&mut self, context: &Context<'_>) -> Poll<Result<Option<Json>>> {
        let ticket = match mem::replace(self, Self::Ended) {
            Self::Unsent(request) => Ticket::send(request?, context.waker()),
            Self::Sent(ticket) => ticket,
            Self::Ended => panic!("a call was awaited again after it had ended"),
        };
        let Poll::Ready(answer) = ticket.poll(context.waker()) else {
            *self = Self::Sent(ticket);
            return Poll::Pending;
        };
        Poll::Ready(match answer.error {
            Some(message) => Err(Error::of(ErrorKind::Failed, message)),
            None => Ok(answer.output),
        })
    }
}
