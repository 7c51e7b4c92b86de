//! The one error type of an agent.

use std::fmt;

/// A result whose error is an [`Error`] unless it says otherwise.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or an agent failed. Returning one fails the run with its message.
///
/// `?` makes one from any standard error, and `.into()` from a string. That is why it does not
/// implement [`std::error::Error`] itself: the conversion would overlap with `From<T> for T`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Where an [`Error`] came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The tool, model or agent failed, or the host refused the call.
    Failed,
    /// A value did not fit its type, or could not be written as JSON.
    Json,
    /// A [`timeout`](crate::timeout) ran out.
    Timeout,
    /// The agent's own code made it.
    Other,
}

impl Error {
    /// An error of the agent's own.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::of(ErrorKind::Other, message.to_string())
    }

    pub(crate) fn of(kind: ErrorKind, message: String) -> Self {
        Self { kind, message }
    }

    /// Where it came from.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What it says.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.message)
    }
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            // Many errors quote their source already.
            if !message.ends_with(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::of(ErrorKind::Other, message)
    }
}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($format:tt)+) => {
        return ::core::result::Result::Err($crate::Error::new(::core::format_args!($($format)+)))
    };
}
