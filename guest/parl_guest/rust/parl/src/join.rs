//! Running a few futures of different types together.

use std::pin::Pin;
use std::task::{Context, Poll};

/// Runs its arguments in parallel, and gives a tuple of their outputs. It does the awaiting.
///
/// ```no_run
/// # use parl::{Result, Value, ask, call_tool};
/// # async fn example() {
/// let (news, joke): (Result<Value>, Result<String>) =
///     parl::join!(call_tool("news", ()), ask("Tell me a joke."));
/// # }
/// ```
#[macro_export]
macro_rules! join {
    ($($future:expr),+ $(,)?) => {
        $crate::__join!(all [] $($future,)+)
    };
}

/// Like [`join!`], but gives the first error as soon as it comes, and cancels the rest.
#[macro_export]
macro_rules! try_join {
    ($($future:expr),+ $(,)?) => {
        $crate::__join!(until_error [] $($future,)+)
    };
}

/// Gives the output of the first argument to end, and cancels the rest. It does the awaiting.
///
/// The outputs must have one type.
#[macro_export]
macro_rules! race {
    ($($future:expr),+ $(,)?) => {
        $crate::race([$($crate::__private::boxed($future)),+]).await
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __join {
    // Hygiene makes the `branch` of each expansion a different variable.
    ($mode:ident [$($named:tt)*] $future:expr, $($rest:tt)*) => {
        $crate::__join!($mode [$($named)* (branch $future)] $($rest)*)
    };
    (all [$(($branch:ident $future:expr))+]) => {{
        $(let mut $branch = $crate::__private::Branch::new($future);)+
        ::core::future::poll_fn(move |context| {
            if $($branch.poll(context))&+ {
                ::core::task::Poll::Ready(($($branch.take(),)+))
            } else {
                ::core::task::Poll::Pending
            }
        })
        .await
    }};
    (until_error [$(($branch:ident $future:expr))+]) => {{
        $(let mut $branch = $crate::__private::Branch::new($future);)+
        ::core::future::poll_fn(move |context| {
            let mut ended = true;
            $(match $branch.try_poll(context) {
                ::core::result::Result::Ok(this) => ended &= this,
                ::core::result::Result::Err(error) => {
                    return ::core::task::Poll::Ready(::core::result::Result::Err(error));
                }
            })+
            if ended {
                ::core::task::Poll::Ready(::core::result::Result::Ok(($($branch.take_ok(),)+)))
            } else {
                ::core::task::Poll::Pending
            }
        })
        .await
    }};
}

/// Hides a future's type, so that [`race!`] can put different ones in an array.
pub fn boxed<'a, F>(future: F) -> Pin<Box<dyn Future<Output = F::Output> + 'a>>
where
    F: IntoFuture<IntoFuture: 'a>,
{
    Box::pin(future.into_future())
}

/// One argument of a join: its future, and then its output.
pub struct Branch<F: Future> {
    future: Option<Pin<Box<F>>>,
    output: Option<F::Output>,
}

impl<F: Future> Branch<F> {
    /// A branch that has not started.
    pub fn new(future: impl IntoFuture<IntoFuture = F>) -> Self {
        Self {
            future: Some(Box::pin(future.into_future())),
            output: None,
        }
    }

    /// Whether it has ended.
    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        let polled = self.future.as_mut().map(|it| it.as_mut().poll(context));
        if let Some(Poll::Ready(output)) = polled {
            (self.future, self.output) = (None, Some(output));
        }
        self.future.is_none()
    }

    /// The output of a branch that has ended.
    pub fn take(&mut self) -> F::Output {
        self.output.take().expect("the branch has ended")
    }
}

impl<T, E, F: Future<Output = Result<T, E>>> Branch<F> {
    /// Whether it has succeeded, or its error.
    pub fn try_poll(&mut self, context: &mut Context<'_>) -> Result<bool, E> {
        let ended = self.poll(context);
        self.output = self.output.take().transpose()?.map(Ok);
        Ok(ended)
    }

    /// The output of a branch that has succeeded.
    pub fn take_ok(&mut self) -> T {
        self.take().ok().expect("the branch has succeeded")
    }
}
