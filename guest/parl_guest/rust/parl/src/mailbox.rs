//! The requests that are going out or under way, and the results that have come for them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;
use std::task::{Poll, Waker};

use crate::wire::{Answer, Command, Request};

enum Slot {
    Waiting(Waker),
    Answered(Answer),
}

struct Mailbox {
    last_id: u64,
    slots: BTreeMap<u64, Slot>,
    /// This turn's requests. They have the latest ids, in order. `None` is a cancelled request.
    unsent: Vec<Option<Request>>,
    cancelled: Vec<u64>,
}

thread_local! {
    static MAILBOX: RefCell<Mailbox> = const {
        RefCell::new(Mailbox {
            last_id: 0,
            slots: BTreeMap::new(),
            unsent: Vec::new(),
            cancelled: Vec::new(),
        })
    };
}

impl Mailbox {
    fn first_unsent_id(&self) -> u64 {
        self.last_id + 1 - self.unsent.len() as u64
    }
}

/// A claim on one request's result. Dropping it before the result comes cancels the request.
pub struct Ticket(u64);

impl Ticket {
    /// Puts `request` in this turn's reply. Its result will wake `waker`.
    pub fn send(request: Request, waker: &Waker) -> Self {
        let slot = Slot::Waiting(waker.clone());
        MAILBOX.with_borrow_mut(|mailbox| {
            mailbox.last_id += 1;
            mailbox.unsent.push(Some(request));
            mailbox.slots.insert(mailbox.last_id, slot);
            Self(mailbox.last_id)
        })
    }

    pub fn poll(&self, waker: &Waker) -> Poll<Answer> {
        match MAILBOX.with_borrow_mut(|mailbox| mailbox.slots.remove(&self.0)) {
            Some(Slot::Answered(answer)) => Poll::Ready(answer),
            _ => {
                let slot = Slot::Waiting(waker.clone());
                MAILBOX.with_borrow_mut(|mailbox| mailbox.slots.insert(self.0, slot));
                Poll::Pending
            }
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // The slot is dropped outside the borrow: another crate's waker may own more tickets.
        let slot = MAILBOX.with_borrow_mut(|mailbox| mailbox.slots.remove(&self.0));
        if let Some(Slot::Waiting(_)) = slot {
            MAILBOX.with_borrow_mut(|mailbox| {
                match self.0.checked_sub(mailbox.first_unsent_id()) {
                    // The request is never sent, so a write can't begin before its cancel.
                    Some(index) => mailbox.unsent[index as usize] = None,
                    None => mailbox.cancelled.push(self.0),
                }
            });
        }
    }
}

/// Stores a result and wakes whatever waits for it. A cancelled request's result is ignored.
pub fn deliver(answer: Answer) {
    let previous = MAILBOX.with_borrow_mut(|mailbox| {
        let slot = mailbox.slots.get_mut(&answer.id)?;
        Some(mem::replace(slot, Slot::Answered(answer)))
    });
    if let Some(Slot::Waiting(waker)) = previous {
        waker.wake();
    }
}

/// Whether any result is still to come.
pub fn expects_results() -> bool {
    MAILBOX.with_borrow(|mailbox| {
        // From the newest, since results that nobody has read gather at the old end.
        let mut slots = mailbox.slots.values().rev();
        slots.any(|slot| matches!(slot, Slot::Waiting(_)))
    })
}

/// This turn's commands. Cancels come first, so that they free the host's limits for the rest.
pub fn take_commands() -> Vec<Command> {
    MAILBOX.with_borrow_mut(|mailbox| {
        let ids = mailbox.first_unsent_id()..;
        let requests = ids.zip(mem::take(&mut mailbox.unsent));
        let requests = requests.filter_map(|(id, request)| {
            let request = request?;
            Some(Command::Request { request, id })
        });
        let cancels = mem::take(&mut mailbox.cancelled).into_iter();
        let cancels = cancels.map(|id| Command::Cancel { id });
        cancels.chain(requests).collect()
    })
}
