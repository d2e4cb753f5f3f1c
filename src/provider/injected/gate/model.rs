//! What the gate should do, with no locks, wakers or clocks.

pub const CALLERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    Restored,
    NeverEntered,
    RestoreFailed,
}

/// A number is a place among the callers who have not yet gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Arrive(&'static str),
    /// The waiter's time runs out. It learns of that only when it resumes, so a grant can come
    /// before or after.
    Expire(usize),
    Resume(usize),
    /// The call is dropped, wherever it is.
    Withdraw(usize),
    Leave(usize),
    /// The SDK runs its callback.
    Enter,
    Close(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Opened,
    Joined,
    Queued,
    Busy,
    Poisoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    Waiting {
        backend: &'static str,
        is_granted: bool,
        is_expired: bool,
    },
    Seated,
    /// Waits to hear how the scope ends.
    Leaving,
    /// Still holds a permit in a scope that failed.
    Stranded(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub backend: &'static str,
    pub is_entered: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Model {
    pub arrivals: usize,
    /// In order of arrival.
    pub callers: Vec<Caller>,
    pub scope: Option<Scope>,
    pub is_poisoned: bool,
}

impl Model {
    pub fn permits(&self) -> usize {
        let is_seated = |caller: &&Caller| **caller == Caller::Seated;
        self.callers.iter().filter(is_seated).count()
    }

    /// Whether the caller is a waiter who has news.
    pub fn is_due(&self, caller: Caller) -> bool {
        matches!(caller, Caller::Waiting { is_granted, is_expired, .. }
            if is_granted || is_expired || self.is_poisoned)
    }

    pub fn events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        if self.arrivals < CALLERS {
            events.extend([Event::Arrive("a"), Event::Arrive("b")]);
        }
        let is_entered = self.scope.is_some_and(|scope| scope.is_entered);
        for (place, &caller) in self.callers.iter().enumerate() {
            events.push(Event::Withdraw(place));
            events.extend(self.is_due(caller).then_some(Event::Resume(place)));
            events.extend(match caller {
                Caller::Waiting { is_expired, .. } if !is_expired => Some(Event::Expire(place)),
                Caller::Seated if is_entered => Some(Event::Leave(place)),
                _ => None,
            });
        }
        if self.scope.is_some() {
            events.push(Event::Close(End::RestoreFailed));
            if !is_entered {
                events.extend([Event::Enter, Event::Close(End::NeverEntered)]);
            } else if self.permits() == 0 {
                events.push(Event::Close(End::Restored));
            }
        }
        events
    }

    /// What the caller is told, if the event is an arrival or a resumption.
    pub fn apply(&mut self, event: Event) -> Option<Answer> {
        let mut answer = None;
        match event {
            Event::Arrive(backend) => answer = Some(self.arrive(backend)),
            Event::Resume(place) => answer = Some(self.resume(place)),
            Event::Expire(place) => {
                if let Caller::Waiting { is_expired, .. } = &mut self.callers[place] {
                    *is_expired = true;
                }
            }
            Event::Withdraw(place) => drop(self.callers.remove(place)),
            Event::Leave(place) => self.callers[place] = Caller::Leaving,
            Event::Enter => self
                .scope
                .iter_mut()
                .for_each(|scope| scope.is_entered = true),
            Event::Close(end) => {
                self.scope = None;
                self.is_poisoned = end == End::RestoreFailed;
                self.callers.retain(|caller| *caller != Caller::Leaving);
                for caller in &mut self.callers {
                    if *caller == Caller::Seated {
                        *caller = Caller::Stranded(end);
                    }
                }
            }
        }
        // The whole of fairness: a free gate is the oldest waiter's.
        if self.scope.is_none()
            && !self.is_poisoned
            && let Some(is_granted) = self.oldest_waiter()
        {
            *is_granted = true;
        }
        answer
    }

    fn oldest_waiter(&mut self) -> Option<&mut bool> {
        self.callers.iter_mut().find_map(|caller| match caller {
            Caller::Waiting { is_granted, .. } => Some(is_granted),
            _ => None,
        })
    }

    fn arrive(&mut self, backend: &'static str) -> Answer {
        self.arrivals += 1;
        if self.is_poisoned {
            return Answer::Poisoned;
        }
        let is_first = self.oldest_waiter().is_none();
        let (caller, answer) = match self.scope {
            None if is_first => (Caller::Seated, self.open(backend)),
            Some(scope) if is_first && scope.backend == backend && self.permits() > 0 => {
                (Caller::Seated, Answer::Joined)
            }
            _ => {
                let waiting = Caller::Waiting {
                    backend,
                    is_granted: false,
                    is_expired: false,
                };
                (waiting, Answer::Queued)
            }
        };
        self.callers.push(caller);
        answer
    }

    fn resume(&mut self, place: usize) -> Answer {
        match self.callers.remove(place) {
            _ if self.is_poisoned => Answer::Poisoned,
            Caller::Waiting {
                backend,
                is_expired: false,
                ..
            } => {
                self.callers.insert(place, Caller::Seated);
                self.open(backend)
            }
            _ => Answer::Busy,
        }
    }

    fn open(&mut self, backend: &'static str) -> Answer {
        assert_eq!(self.scope, None, "two scopes at once");
        self.scope = Some(Scope {
            backend,
            is_entered: false,
        });
        Answer::Opened
    }
}
