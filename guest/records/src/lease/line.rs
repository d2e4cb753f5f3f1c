//! A lease as its record holds it.

use std::fmt;

use guest_protocol::lease::Stage;
use guest_protocol::percent;
use guest_protocol::record::MAX_SAFE_INTEGER;

use crate::system::System;

const STAGE_WORDS: [&str; 5] = ["-", "new", "ready", "used", "dead"];
/// An earlier release held the plain lease of a pool's sandbox for good, under this name.
const POOL_HOLDER: &str = "n-pool";

/// Times are in hundredths of a second, unless they say otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    pub token: u64,
    pub holder: Option<String>,
    /// The boot whose uptime `ends` is on.
    pub boot: String,
    pub ends: u64,
    /// The same moment in seconds since 1970, which decides only after a restart.
    pub ends_s: u64,
    pub stage: Stage,
    /// How long it holds after the end of the run that it is tied to.
    pub keep: u64,
    /// The path of the record of the run that it is tied to.
    pub run: Option<String>,
}

impl Lease {
    /// Version 1 has the first five fields alone. An empty line is a lease that was never taken.
    pub fn parse(line: &str) -> Option<Self> {
        let given = |word: &str| (word != "-").then(|| word.to_owned());
        let number = |word: &str| word.parse().ok().filter(|n| *n < MAX_SAFE_INTEGER);
        let words = Vec::from_iter(line.split_ascii_whitespace());
        let (first, [stage, keep, run]) = match words[..] {
            [] => return Some(Self::default()),
            [.., stage, keep, run] if words.len() == 8 => (&words[..5], [stage, keep, run]),
            _ => (&words[..], ["-", "0", "-"]),
        };
        let [token, holder, boot, ends, ends_s] = *first else {
            return None;
        };
        Some(Self {
            token: number(token)?,
            holder: given(holder).filter(|holder| holder != POOL_HOLDER),
            boot: given(boot).unwrap_or_default(),
            ends: number(ends)?,
            ends_s: number(ends_s)?,
            stage: Stage::ALL[STAGE_WORDS.iter().position(|word| *word == stage)?],
            keep: number(keep)?,
            run: given(run).map_or(Some(None), |run| percent::decode(&run).map(Some))?,
        })
    }

    /// How much of its own time is left. It is 0 once that is up, whatever its run does.
    pub fn left(&self, system: &impl System) -> u64 {
        match self.holder {
            None => 0,
            Some(_) if self.boot == system.boot_id() => {
                (self.ends + 1).saturating_sub(system.uptime())
            }
            Some(_) => (self.ends_s + 1).saturating_sub(system.now().as_secs()) * 100,
        }
    }

    pub fn end_after(&mut self, system: &impl System, left: u64) {
        system.boot_id().clone_into(&mut self.boot);
        self.ends = system.uptime() + left;
        self.ends_s = system.now().as_secs() + left / 100 + 1;
    }
}

impl fmt::Display for Lease {
    fn fmt(&self, line: &mut fmt::Formatter) -> fmt::Result {
        let word = |text: Option<&str>| {
            text.filter(|text| !text.is_empty())
                .unwrap_or("-")
                .to_owned()
        };
        writeln!(
            line,
            "{} {} {} {} {} {} {} {}",
            self.token,
            word(self.holder.as_deref()),
            word(Some(&self.boot)),
            self.ends,
            self.ends_s,
            STAGE_WORDS[self.stage as usize],
            self.keep,
            word(self.run.as_deref().map(percent::encode).as_deref()),
        )
    }
}
