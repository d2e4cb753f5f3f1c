//! Keeps a build's secrets out of its log, and finds them in its layers.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use aho_corasick::{AhoCorasick, MatchKind};

use crate::error::{Error, Result};
use crate::provider::Pairs;

/// A shorter text turns up by chance.
const MIN_BYTES: usize = 8;
/// In a tar archive a file follows a header that ends in zeros, and more zeros fill its last block.
const HEADER_END_ZEROS: usize = 12;
const FILLING_ZEROS: usize = 512 - MIN_BYTES - 1;
const HIDDEN: &[u8] = b"[hidden]";

/// Finds whole values in blobs.
pub struct Scanner {
    ids: Vec<String>,
    values: AhoCorasick,
}

fn searcher(patterns: &[impl AsRef<[u8]>], kind: MatchKind) -> Result<AhoCorasick> {
    let built = AhoCorasick::builder().match_kind(kind).build(patterns);
    built.map_err(|_| Error::invalid("buildSecrets", "are too large"))
}

/// A short value counts only as a file of its own.
fn forms_in_layer(value: &str) -> Vec<String> {
    let [before, after] = [HEADER_END_ZEROS, FILLING_ZEROS].map(|count| "\0".repeat(count));
    let as_file = |line_end| format!("{before}{value}{line_end}{after}");
    match value.len() {
        0 => Vec::new(),
        MIN_BYTES.. => vec![value.to_owned()],
        _ => ["", "\n", "\r\n"].map(as_file).into(),
    }
}

impl Scanner {
    pub fn new(secrets: &Pairs) -> Result<Self> {
        let patterns = secrets.iter().flat_map(|(id, value)| {
            let forms = forms_in_layer(value.trim());
            forms.into_iter().map(|form| (id.clone(), form))
        });
        let (ids, values): (_, Vec<_>) = patterns.unzip();
        let values = searcher(&values, MatchKind::Standard)?;
        Ok(Self { ids, values })
    }

    /// Gives the id of a secret that the blob holds. This blocks.
    pub fn find_in(&self, blob: &Path, max_bytes: u64) -> io::Result<Option<&str>> {
        if self.ids.is_empty() {
            return Ok(None);
        }
        let mut file = BufReader::new(File::open(blob)?);
        let content: Box<dyn Read> = match file.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            _ => Box::new(file),
        };
        let found = self.values.stream_find_iter(content.take(max_bytes)).next();
        Ok(found.transpose()?.map(|it| &*self.ids[it.pattern()]))
    }
}

/// Hides each line of each value in a stream, however that is cut into pieces.
pub struct Redactor {
    lines: Vec<String>,
    searcher: AhoCorasick,
    /// What may turn out to be the start of one.
    held: Vec<u8>,
}

impl Redactor {
    pub fn new(secrets: &Pairs) -> Result<Self> {
        let lines = Vec::from_iter(secrets.iter().flat_map(|(_, value)| {
            let lines = value.trim().lines().map(str::trim);
            // A short line of a longer value, such as a brace, gives nothing away.
            let min_bytes = if lines.clone().count() > 1 {
                MIN_BYTES
            } else {
                1
            };
            lines.filter(move |line| line.len() >= min_bytes)
        }));
        Ok(Self {
            searcher: searcher(&lines, MatchKind::LeftmostLongest)?,
            lines: lines.into_iter().map(str::to_owned).collect(),
            held: Vec::new(),
        })
    }

    /// A line break lets out all that was held.
    pub fn pass(&mut self, data: &[u8]) -> Vec<u8> {
        let text = [&std::mem::take(&mut self.held), data].concat();
        let longest = self.lines.iter().map(String::len).max().unwrap_or(0);
        let may_begin = |at: &usize| {
            let rest = &text[*at..];
            (self.lines.iter())
                .any(|line| line.len() > rest.len() && line.as_bytes().starts_with(rest))
        };
        let hold_from = |from: usize| {
            let earliest = from.max(text.len().saturating_sub(longest));
            (earliest..text.len()).find(may_begin).unwrap_or(text.len())
        };
        let (mut shown, mut from, mut until) = (Vec::new(), 0, hold_from(0));
        for found in self.searcher.find_iter(&text) {
            if found.start() >= until {
                break;
            }
            shown.extend([&text[from..found.start()], HIDDEN].concat());
            from = found.end();
            if until < from {
                until = hold_from(from);
            }
        }
        shown.extend(&text[from..until]);
        self.held = text[until..].to_vec();
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_wherever_the_stream_is_cut() {
        let secrets = [("a", "token-12\n"), ("b", "token-12345\nsecond line\nx")];
        let secrets = secrets
            .map(|(id, value)| (id.to_owned(), value.to_owned()))
            .into();
        let text = b"x token-12 token-12345token-1 second linetoken-12\n";
        for size in 1..text.len() {
            let mut redactor = Redactor::new(&secrets).unwrap();
            let shown = Vec::from_iter(text.chunks(size).flat_map(|piece| redactor.pass(piece)));
            assert_eq!(
                shown, b"x [hidden] [hidden]token-1 [hidden][hidden]\n",
                "{size}"
            );
        }
    }
}
