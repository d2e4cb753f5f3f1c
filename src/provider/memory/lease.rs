//! A model of `lease.sh`, without runs to tie to.

use std::time::Duration;

use tokio::time::Instant;

use crate::guest::lease::Stage;

#[derive(Default)]
pub struct Lease {
    token: u64,
    holder: Option<(String, Instant)>,
    pub stage: Stage,
}

impl Lease {
    pub fn is_held(&self) -> bool {
        (self.holder.as_ref()).is_some_and(|(_, ends)| Instant::now() <= *ends)
    }

    /// What a restart does to a pool's lease.
    pub fn void(&mut self) {
        if self.stage != Stage::Blank {
            (self.holder, self.stage) = (None, Stage::Dead);
        }
    }

    pub fn answer(&mut self, action: &str, me: &str, ttl_cs: &str, rest: &[&str]) -> String {
        let is_mine = self.holder.as_ref().is_some_and(|(id, _)| id == me);
        match (action, rest) {
            ("acquire", [from, to, _]) => {
                let is_wanted = from.split(' ').any(|word| word == self.stage.word());
                if !is_mine && (self.is_held() || !is_wanted) {
                    let word = if self.is_held() { "held" } else { "free" };
                    return format!("BUSY {} {word}", self.stage.word());
                }
                self.token += u64::from(!is_mine);
                self.stage = Stage::of(to).unwrap();
            }
            ("renew", []) if is_mine => {}
            ("release", _) if is_mine => {
                self.holder = None;
                self.stage = rest.first().map_or(self.stage, |to| Stage::of(to).unwrap());
                return "RELEASED".to_owned();
            }
            _ => return "LOST".to_owned(),
        }
        let ttl = Duration::from_millis(ttl_cs.parse::<u64>().unwrap() * 10);
        self.holder = Some((me.to_owned(), Instant::now() + ttl));
        format!("HELD {} {me}", self.token)
    }
}
