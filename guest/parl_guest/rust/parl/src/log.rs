//! Printing to the run's log. `std`'s own macros print nowhere in a module.

use std::cell::RefCell;
use std::fmt;

use crate::last_words;
use crate::wire::Command;

thread_local! {
    static PRINTED: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Adds to the turn's log.
pub fn print(arguments: fmt::Arguments<'_>) {
    // Formatted before the borrow, because a `Display` may print too.
    let text = fmt::format(arguments);
    last_words::note_log(&text);
    PRINTED.with_borrow_mut(|printed| printed.push_str(&text));
}

/// All that the turn printed, as one command: the host limits how many a reply may have.
pub fn take() -> Option<Command> {
    let text = PRINTED.take();
    (!text.is_empty()).then_some(Command::Log { text })
}

/// Writes to the run's log, like [`std::print!`].
#[macro_export]
macro_rules! print {
    ($($format:tt)+) => {
        $crate::__private::print(::core::format_args!($($format)+))
    };
}

/// Writes a line to the run's log, like [`std::println!`].
#[macro_export]
macro_rules! println {
    () => {
        $crate::print!("\n")
    };
    ($($format:tt)+) => {
        $crate::print!("{}\n", ::core::format_args!($($format)+))
    };
}
