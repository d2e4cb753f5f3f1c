//! The requests and answers of `lease.sh`, and of the scripts beside it.

use std::time::Duration;

use super::calls::{Argv, PROC, argv, centiseconds, home};
use super::script::script;
use super::session;
use super::verdict::whole_number;

/// Starts the ids of our holders, which tells them from those of format 1.
pub const HOLDER_PREFIX: &str = "n-";
/// Holds the plain lease of a pool's sandbox for good, which keeps other clients out.
pub const POOL_HOLDER: &str = "n-pool";

/// Which of a sandbox's two leases is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// It belongs to root, so that no other tenant can pass its sandbox off as ready.
    Pool,
}

impl Kind {
    /// Out of reach of whatever clears temporary folders.
    pub fn folder(self, fingerprint: &str) -> String {
        let suffix = if self == Self::Pool { "-pool" } else { "" };
        format!("/var/lib/microsandbox-{fingerprint}{suffix}")
    }
}

/// Where a sandbox is in its life in a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// No pool has claimed it.
    #[default]
    Blank,
    /// It is being set up or cleaned. If its lease ends here, that was not finished.
    New,
    Ready,
    Used,
    Dead,
}

const STAGES: [(Stage, &str); 5] = [
    (Stage::Blank, "-"),
    (Stage::New, "new"),
    (Stage::Ready, "ready"),
    (Stage::Used, "used"),
    (Stage::Dead, "dead"),
];

impl Stage {
    pub fn word(self) -> &'static str {
        STAGES[self as usize].1
    }

    pub fn of(word: &str) -> Option<Self> {
        let found = STAGES.iter().find(|(_, known)| *known == word);
        found.map(|(stage, _)| *stage)
    }
}

#[derive(Clone, Debug)]
pub enum Request {
    /// Takes a free lease in one of these stages, and moves it to the next. With none, it only looks.
    Acquire {
        from: &'static [Stage],
        to: Stage,
        least_token: u64,
    },
    /// With the directory of a run to tie the lease to.
    Renew(Option<String>),
    Resume {
        token: u64,
    },
    Release(Option<Stage>),
    /// The tied run ended this long ago.
    Untie {
        stamp: String,
        age_cs: u64,
    },
    /// Changes nothing.
    Show,
}

impl Request {
    pub fn acquire(from: &'static [Stage], to: Stage) -> Self {
        Self::Acquire {
            from,
            to,
            least_token: 1,
        }
    }

    pub fn action(&self) -> &'static str {
        match self {
            Self::Acquire { .. } => "acquire",
            Self::Renew(_) => "renew",
            Self::Resume { .. } => "resume",
            Self::Release(_) => "release",
            Self::Untie { .. } => "untie",
            Self::Show => "show",
        }
    }

    pub fn argv(&self, kind: Kind, fingerprint: &str, holder: &str, ttl: Duration) -> Argv {
        let copy = (kind == Kind::Plain).then(|| home(fingerprint));
        let (folder, copy) = (kind.folder(fingerprint), copy.unwrap_or_default());
        let args = [&folder, &copy, self.action(), holder, &centiseconds(ttl)];
        let mut call = argv(script!("lease.sh"), "msb-lease", &args);
        match self {
            Self::Acquire {
                from,
                to,
                least_token,
            } => {
                let from = Vec::from_iter(from.iter().map(|stage| stage.word())).join(" ");
                call.extend([from, to.word().to_owned(), least_token.to_string()]);
            }
            Self::Renew(run_dir) => call.extend(run_dir.as_deref().map(session::encode)),
            Self::Resume { token } => call.push(token.to_string()),
            Self::Release(stage) => call.extend(stage.map(|stage| stage.word().to_owned())),
            Self::Untie { stamp, age_cs } => call.extend([stamp.clone(), age_cs.to_string()]),
            Self::Show => {}
        }
        call
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Held {
        token: u64,
        holder: String,
    },
    Busy {
        stage: Stage,
        is_held: bool,
    },
    /// Its time is up, unless its run says otherwise.
    Tied {
        stage: Stage,
        stamp: String,
        run_dir: String,
    },
    Seen(Seen),
    Lost,
    Released,
    /// The user who asked cannot make the record's folder.
    NoFolder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub token: u64,
    pub holder: String,
    /// 0 if its time is up, whatever its run does.
    pub left_cs: u64,
    pub ttl_cs: u64,
    pub run_dir: Option<String>,
}

pub fn parse_answer(answer: &str) -> Option<Answer> {
    Some(match Vec::from_iter(answer.trim().split(' '))[..] {
        ["HELD", token, holder] => Answer::Held {
            token: whole_number(token)?,
            holder: holder.to_owned(),
        },
        ["BUSY", stage, word @ ("held" | "free")] => Answer::Busy {
            stage: Stage::of(stage)?,
            is_held: word == "held",
        },
        ["TIED", stage, stamp, run_dir] => Answer::Tied {
            stage: Stage::of(stage)?,
            stamp: stamp.to_owned(),
            run_dir: session::decode(run_dir)?,
        },
        ["SEEN", token, holder, left_cs, ttl_cs, run_dir] => Answer::Seen(Seen {
            token: whole_number(token)?,
            holder: holder.to_owned(),
            left_cs: whole_number(left_cs)?,
            ttl_cs: whole_number(ttl_cs)?,
            run_dir: match run_dir {
                "-" => None,
                encoded => Some(session::decode(encoded)?),
            },
        }),
        ["LOST"] => Answer::Lost,
        ["RELEASED"] => Answer::Released,
        ["NO_FOLDER"] => Answer::NoFolder,
        _ => return None,
    })
}

pub fn tied_run(run_dir: &str) -> Argv {
    argv(script!("lease-run.sh"), "msb-lease-run", &[run_dir, PROC])
}

#[derive(Debug, PartialEq, Eq)]
pub enum TiedRun {
    Live,
    Over { age_cs: u64 },
}

pub fn parse_tied_run(answer: &str) -> Option<TiedRun> {
    match answer.trim() {
        "LIVE" => Some(TiedRun::Live),
        line => whole_number(line.strip_prefix("OVER ")?).map(|age_cs| TiedRun::Over { age_cs }),
    }
}

/// Notes which processes are the set-up's, or kills the others. It answers `CLEAN`.
pub fn clean(fingerprint: &str, state_dir: &str, is_first: bool) -> Argv {
    let mark = if is_first { "mark" } else { "" };
    let args = [&Kind::Pool.folder(fingerprint), PROC, state_dir, mark];
    argv(script!("pool-clean.sh"), "msb-pool-clean", &args)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_has_its_arguments() {
        let args = |kind, request: Request| {
            request.argv(kind, "f1", "me", Duration::from_millis(1501))[3..].join("|")
        };
        let plain = "/var/lib/microsandbox-f1|/var/tmp/microsandbox-f1";
        let renew = Request::Renew(Some("/a b".to_owned()));
        assert_eq!(
            args(Kind::Plain, renew),
            format!("{plain}|renew|me|151|%2Fa%20b")
        );
        let acquire = Request::acquire(&[Stage::Blank, Stage::Used], Stage::Dead);
        assert_eq!(
            args(Kind::Pool, acquire),
            "/var/lib/microsandbox-f1-pool||acquire|me|151|- used|dead|1"
        );
    }

    #[test]
    fn answers_are_read_strictly() {
        let (token, holder) = ((1 << 53) - 1, "me".to_owned());
        assert_eq!(
            parse_answer(&format!("HELD {token} me\n")),
            Some(Answer::Held { token, holder })
        );
        for (stage, word) in STAGES {
            let is_held = false;
            let answer = parse_answer(&format!("BUSY {word} free"));
            assert_eq!(answer, Some(Answer::Busy { stage, is_held }));
            assert_eq!(stage.word(), word);
        }
        let tied = Answer::Tied {
            stage: Stage::Used,
            stamp: "1.2".to_owned(),
            run_dir: "/r".to_owned(),
        };
        let seen = Answer::Seen(Seen {
            token: 1,
            holder: "me".to_owned(),
            left_cs: 2,
            ttl_cs: 3,
            run_dir: None,
        });
        for (line, answer) in [
            ("TIED used 1.2 %2Fr", tied),
            ("SEEN 1 me 2 3 -", seen),
            ("LOST", Answer::Lost),
            ("RELEASED", Answer::Released),
            ("NO_FOLDER", Answer::NoFolder),
        ] {
            assert_eq!(parse_answer(line), Some(answer));
        }
        for odd in [
            "",
            "HELD 3",
            "HELD +3 me",
            "HELD 9007199254740992 me",
            "BUSY",
            "BUSY old held",
            "TIED - 1.2 /run",
            "LOST 1",
        ] {
            assert_eq!(parse_answer(odd), None, "{odd}");
        }
        let runs = ["LIVE\n", "OVER 12", "OVER -1"].map(parse_tied_run);
        let over = TiedRun::Over { age_cs: 12 };
        assert_eq!(runs, [Some(TiedRun::Live), Some(over), None]);
    }
}
