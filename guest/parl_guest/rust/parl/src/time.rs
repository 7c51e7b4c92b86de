//! Waiting on the host's clock.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use serde::de::IgnoredAny;

use crate::wire::Request;
use crate::{Call, Error, ErrorKind, Result, turn};

/// Waits for `duration`, rounded up to a millisecond. The wait outlasts a restart of the host.
///
/// If the host refuses the wait, the run fails.
pub async fn sleep(duration: Duration) {
    let ms = u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
    if let Err(error) = Call::<IgnoredAny>::new(Ok(Request::Sleep { ms }), String::new()).await {
        // Going on early would break the one promise that a sleep makes.
        turn::fail(Error::new(format_args!("cannot sleep {ms} ms: {error}")));
        pending().await
    }
}

/// Gives what `future` gives, or cancels it and gives [`ErrorKind::Timeout`] after `limit`.
///
/// If both come in the same turn, the future wins.
pub async fn timeout<F: IntoFuture>(limit: Duration, future: F) -> Result<F::Output> {
    let mut future = pin!(future.into_future());
    let mut alarm = pin!(sleep(limit));
    poll_fn(|context| {
        if let Poll::Ready(output) = future.as_mut().poll(context) {
            return Poll::Ready(Ok(output));
        }
        alarm.as_mut().poll(context).map(|()| {
            let message = format!("timed out after {} ms", limit.as_millis());
            Err(Error::of(ErrorKind::Timeout, message))
        })
    })
    .await
}
