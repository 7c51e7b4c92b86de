//! One turn: take in an event, run the agent until all of it is waiting, and reply.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::{Command, Event, Json, Reply};
use crate::{Error, Result, context, json, last_words, log, mailbox, random};

/// The future of the agent's function, which ends with its output.
pub type Run = Pin<Box<dyn Future<Output = Result<Json>>>>;

/// Makes the run from the first event's intent.
pub type Start = fn(Option<Json>) -> Run;

thread_local! {
    static RUN: Cell<Option<Run>> = const { Cell::new(None) };
    static FAILURE: Cell<Option<Error>> = const { Cell::new(None) };
}

/// Whether anything has been woken since the run was last polled.
static WOKEN: AtomicBool = AtomicBool::new(false);

struct Root;

impl Wake for Root {
    fn wake(self: Arc<Self>) {
        WOKEN.store(true, Relaxed);
    }
}

/// The run of an agent.
pub fn start_agent<I, O, E, F>(agent: fn(I) -> F, intent: Option<Json>) -> Run
where
    I: DeserializeOwned + 'static,
    O: Serialize,
    E: Into<Error>,
    F: Future<Output = Result<O, E>> + 'static,
{
    Box::pin(async move {
        let input = json::decode(intent.as_deref(), "the intent")?;
        drop(intent); // Or the raw intent would stay in every snapshot.
        json::encode(&agent(input).await.map_err(Into::into)?, "the output")
    })
}

/// The run of a tool, which ends in its first turn.
pub fn start_tool<I, O, E>(tool: fn(I) -> Result<O, E>, args: Option<Json>) -> Run
where
    I: DeserializeOwned + 'static,
    O: Serialize + 'static,
    E: Into<Error> + 'static,
{
    Box::pin(async move {
        let input = json::decode(args.as_deref(), "the arguments")?;
        json::encode(&tool(input).map_err(Into::into)?, "the output")
    })
}

/// Fails the run in this turn, from a place that has no way to return an error.
pub fn fail(error: Error) {
    FAILURE.set(Some(error));
}

/// The reply to an event.
pub fn take(event: Vec<u8>, start: Start) -> Vec<u8> {
    // The host cancels whatever is left when a run ends, so an ending goes alone.
    let moves = match receive(event, start).map_or_else(|it| Poll::Ready(Err(it)), advance) {
        Poll::Pending => mailbox::take_commands(),
        Poll::Ready(Ok(output)) => vec![Command::Finish { output }],
        Poll::Ready(Err(error)) => vec![Command::Fail {
            error: error.to_string(),
        }],
    };
    let commands = log::take().into_iter().chain(moves).collect();
    let reply = serde_json::to_vec(&Reply { commands }).expect("commands are plain JSON");
    last_words::forget_log();
    reply
}

fn receive(event: Vec<u8>, start: Start) -> Result<Run> {
    let unreadable =
        |problem: String| Error::new(format!("cannot read the host's event: {problem}"));
    let text = String::from_utf8(event).map_err(|it| unreadable(it.to_string()))?;
    let mut event: Event = serde_json::from_str(&text).map_err(|it| unreadable(it.to_string()))?;
    let seed = u128::from_str_radix(&event.seed, 16);
    random::stir(seed.map_err(|_| unreadable("its seed is not 32 hex digits".to_owned()))?);
    context::update(&mut event);
    if event.turn == 0 {
        return Ok(start(event.intent));
    }
    for answer in event.results.unwrap_or_default() {
        mailbox::deliver(answer);
    }
    RUN.take()
        .ok_or_else(|| Error::new("a turn came for a run that is not under way"))
}

fn advance(mut run: Run) -> Poll<Result<Json>> {
    let waker = Waker::from(Arc::new(Root));
    loop {
        WOKEN.store(false, Relaxed);
        let polled = run.as_mut().poll(&mut Context::from_waker(&waker));
        if let Some(error) = FAILURE.take() {
            return Poll::Ready(Err(error));
        }
        if polled.is_ready() {
            return polled;
        }
        if !WOKEN.load(Relaxed) {
            break;
        }
    }
    if !mailbox::expects_results() {
        return Poll::Ready(Err(Error::new(
            "the agent is waiting, but has no call, question or sleep under way to wake it",
        )));
    }
    RUN.set(Some(run));
    Poll::Pending
}
