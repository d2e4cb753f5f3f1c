//! Draws the screen that a terminal's log leads to, for a client that joins late.
//!
//! The drawing is kept in the record, so the next one replays only what has been written since.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use avt::Vt;
use guest_protocol::attach::MAX_CELLS_ACROSS;
use guest_protocol::process::Size;
use guest_protocol::run::{Log, SIZES_FILE};
use guest_protocol::tools::{Drawing, Outcome, Screen};

use crate::at;

const KEPT_FILE: &str = "screen";
const READ_BYTES: u64 = 64 * 1024;
/// Puts a terminal in its first state, whatever it showed.
const RESET: &str = "\x1bc";
/// Mouse reports and their encodings, focus reports and bracketed paste.
const INPUT_MODES: [u16; 9] = [9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 2004];

pub fn run(screen: &Screen) -> Outcome<Drawing> {
    let record = Path::new(&screen.record);
    draw(record, screen.end, screen.size).map_err(at(record))
}

fn draw(record: &Path, end: u64, size: Size) -> io::Result<Drawing> {
    let kept = fs::read_to_string(record.join(KEPT_FILE)).unwrap_or_default();
    let kept = (kept.split_once('\n'))
        .and_then(|(line, text)| Some((parse_size(line)?, text)))
        .filter(|((offset, _), _)| *offset <= end);
    let ((start, first_size), text) = kept.unwrap_or(((0, size), ""));
    let mut replay = Replay::new(File::open(record.join(Log::Out.name()))?, start, first_size);
    replay.feed(text.as_bytes());

    let sizes = fs::read_to_string(record.join(SIZES_FILE))?;
    for (offset, size) in sizes.lines().filter_map(parse_size) {
        if (start..=end).contains(&offset) {
            replay.advance(offset)?;
            replay.resize(size);
        }
    }
    replay.advance(end)?;
    replay.resize(size);

    let (text, end) = (replay.text(), replay.offset);
    let draft = record.join(format!("{KEPT_FILE}.{}", std::process::id()));
    let content = format!("{end} {} {}\n{text}", size.cols, size.rows);
    // A drawing that cannot be kept is made afresh the next time.
    if (fs::write(&draft, content).and_then(|()| fs::rename(&draft, record.join(KEPT_FILE))))
        .is_err()
    {
        let _ = fs::remove_file(draft);
    }
    Ok(Drawing { text, end })
}

fn parse_size(line: &str) -> Option<(u64, Size)> {
    let mut words = line.split(' ');
    let offset = words.next()?.parse().ok()?;
    let (cols, rows) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    Some((offset, Size { cols, rows }))
}

struct Replay {
    log: File,
    /// It never lies within a character.
    offset: u64,
    terminal: Vt,
    parser: vte::Parser,
    modes: InputModes,
}

impl Replay {
    fn new(log: File, offset: u64, size: Size) -> Self {
        let mut replay = Self {
            log,
            offset,
            terminal: Vt::builder().scrollback_limit(0).build(),
            parser: vte::Parser::new(),
            modes: InputModes::default(),
        };
        replay.resize(size);
        replay
    }

    fn resize(&mut self, Size { cols, rows }: Size) {
        let [cols, rows] = [cols, rows].map(|cells| cells.clamp(1, MAX_CELLS_ACROSS).into());
        self.terminal.resize(cols, rows);
    }

    fn feed(&mut self, bytes: &[u8]) {
        self.terminal.feed_str(&String::from_utf8_lossy(bytes));
        self.parser.advance(&mut self.modes, bytes);
    }

    /// It stops before a character that `end` cuts.
    fn advance(&mut self, end: u64) -> io::Result<()> {
        loop {
            self.log.seek(SeekFrom::Start(self.offset))?;
            let mut bytes = Vec::new();
            let wanted = end.saturating_sub(self.offset).min(READ_BYTES);
            (&self.log).take(wanted).read_to_end(&mut bytes)?;
            let cut = bytes
                .utf8_chunks()
                .last()
                .map_or(0, |it| it.invalid().len());
            if bytes.len() == cut {
                return Ok(());
            }
            self.feed(&bytes[..bytes.len() - cut]);
            self.offset += (bytes.len() - cut) as u64;
        }
    }

    /// The emulator's part comes last, since it may end within an escape sequence.
    fn text(&self) -> String {
        let modes = String::from_iter(self.modes.set.iter().map(|mode| format!("\x1b[?{mode}h")));
        let keypad = if self.modes.has_keypad { "\x1b=" } else { "" };
        // Few terminals take the 8-bit form of this control in UTF-8.
        let screen = self.terminal.dump().replace('\u{9b}', "\x1b[");
        format!("{RESET}{modes}{keypad}{screen}")
    }
}

/// What decides how a terminal reports keys and the mouse, which the emulator leaves out.
#[derive(Default)]
struct InputModes {
    set: BTreeSet<u16>,
    has_keypad: bool,
}

impl vte::Perform for InputModes {
    fn csi_dispatch(&mut self, params: &vte::Params, marks: &[u8], _: bool, action: char) {
        let modes = params.iter().flatten();
        for mode in modes.filter(|mode| marks == b"?" && INPUT_MODES.contains(mode)) {
            match action {
                'h' => drop(self.set.insert(*mode)),
                'l' => drop(self.set.remove(mode)),
                _ => {}
            }
        }
    }

    fn esc_dispatch(&mut self, marks: &[u8], _: bool, action: u8) {
        match (marks, action) {
            ([], b'=' | b'>') => self.has_keypad = action == b'=',
            ([], b'c') => *self = Self::default(),
            _ => {}
        }
    }
}
