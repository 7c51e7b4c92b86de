//! Running any number of futures of one type together.
//!
//! Each has a waker of its own, so a turn polls only those that it brought results for. Polling
//! them all would make a thousand calls that end one by one cost a million polls.

use std::convert::Infallible;
use std::future::poll_fn;
use std::mem;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

/// Runs the futures in parallel, and gives their outputs in the same order.
pub async fn join_all<F: IntoFuture>(futures: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let Ok(outputs) = gather(futures, Ok::<_, Infallible>).await;
    outputs
}

/// Like [`join_all`], but gives the first error as soon as it comes, and cancels the rest.
pub async fn try_join_all<T, E, F>(futures: impl IntoIterator<Item = F>) -> Result<Vec<T>, E>
where
    F: IntoFuture<Output = Result<T, E>>,
{
    gather(futures, |result| result).await
}

/// Gives the output of the first future to end, and cancels the rest. Panics if there are none.
///
/// For futures of different types, use [`race!`](crate::race!).
pub async fn race<F: IntoFuture>(futures: impl IntoIterator<Item = F>) -> F::Output {
    match Group::new(futures).run(|_, output| Break(output)).await {
        Break(output) => output,
        Continue(()) => panic!("a race needs at least one future"),
    }
}

async fn gather<T, E, F: IntoFuture>(
    futures: impl IntoIterator<Item = F>,
    check: impl Fn(F::Output) -> Result<T, E>,
) -> Result<Vec<T>, E> {
    let group = Group::new(futures);
    let mut outputs: Vec<Option<T>> = group.members.iter().map(|_| None).collect();
    let ending = group.run(|index, output| match check(output) {
        Ok(output) => {
            outputs[index] = Some(output);
            Continue(())
        }
        Err(error) => Break(error),
    });
    match ending.await {
        Continue(()) => Ok(outputs.into_iter().flatten().collect()),
        Break(error) => Err(error),
    }
}

struct Group<F> {
    /// `None` stands for a member that has ended.
    members: Vec<Option<(Pin<Box<F>>, Waker)>>,
    queue: Queue,
}

impl<F: Future> Group<F> {
    fn new(futures: impl IntoIterator<Item: IntoFuture<IntoFuture = F>>) -> Self {
        let queue = Queue::default();
        let member = |index, future| Some((Box::pin(future), queue.enrol(index)));
        let futures = futures.into_iter().map(IntoFuture::into_future).enumerate();
        let members = futures.map(|(index, it)| member(index, it)).collect();
        Self { members, queue }
    }

    /// Passes each output to `ended` as it comes, until `ended` breaks or every member has ended.
    async fn run<B>(
        mut self,
        mut ended: impl FnMut(usize, F::Output) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let mut left = self.members.len();
        poll_fn(|context| {
            for index in self.queue.take(context.waker()) {
                let Some((future, waker)) = &mut self.members[index] else {
                    continue;
                };
                if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(waker)) {
                    self.members[index] = None;
                    left -= 1;
                    if let Break(reason) = ended(index, output) {
                        return Poll::Ready(Break(reason));
                    }
                }
            }
            match left {
                0 => Poll::Ready(Continue(())),
                _ => Poll::Pending,
            }
        })
        .await
    }
}

/// The members that are due a poll, in the order in which they were woken.
///
/// There is one thread, but a `Waker` must be `Sync`.
#[derive(Clone, Default)]
struct Queue(Arc<Mutex<Due>>);

#[derive(Default)]
struct Due {
    members: Vec<usize>,
    group: Option<Waker>,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, Due> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a new member due, and gives its waker.
    fn enrol(&self, index: usize) -> Waker {
        self.lock().members.push(index);
        let queue = self.clone();
        Arc::new(Member { queue, index }).into()
    }

    /// Empties the queue. The next member to join it wakes `group`.
    fn take(&self, group: &Waker) -> Vec<usize> {
        let mut due = self.lock();
        due.group = Some(group.clone());
        mem::take(&mut due.members)
    }
}

struct Member {
    queue: Queue,
    index: usize,
}

impl Wake for Member {
    fn wake(self: Arc<Self>) {
        let mut due = self.queue.lock();
        due.members.push(self.index);
        let group = due.group.take();
        drop(due);
        if let Some(group) = group {
            group.wake();
        }
    }
}
