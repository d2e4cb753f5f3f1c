//! Asks the guest for a search, and gives each match its context.

use guest_protocol::tools::{Grep, Grepped, Line, MAX_FOUND_BYTES, Request};

use super::{Workspace, Workspaces};
use crate::data::ToJs;
use crate::error::{Error, Result};

#[derive(ToJs)]
pub struct GrepResult {
    matches: Vec<GrepMatch>,
    #[js(ts = "boolean")]
    truncated: bool,
    unreadable: Option<Vec<String>>,
}

#[derive(ToJs)]
struct GrepMatch {
    path: String,
    line: u64,
    text: String,
    before: Option<Vec<String>>,
    after: Option<Vec<String>>,
}

impl Workspaces {
    pub async fn grep(&self, workspace: &Workspace, grep: Grep) -> Result<GrepResult> {
        if grep.pattern.contains(['\n', '\r']) {
            let problem =
                "has a line break, and a search goes line by line. Search for one of its lines";
            return Err(Error::invalid("pattern", problem));
        }
        let cwd = self.resolve(workspace, ".").await?;
        let request = |path: String| {
            let globs = grep
                .globs
                .iter()
                .flat_map(|glob| spellings(glob, &cwd, &path));
            Request::Grep(Grep {
                globs: globs.collect(),
                path,
                ..grep.clone()
            })
        };
        let (_, found) = self
            .files
            .search(&workspace.view, &grep.path, request)
            .await?;
        Ok(result_of(found, grep.context_lines as usize))
    }
}

/// The guest starts a glob at `path`. One that starts at `/` or at the workspace means the same.
fn spellings(glob: &str, cwd: &str, path: &str) -> Vec<String> {
    let (negation, glob) = glob.split_at(usize::from(glob.starts_with('!')));
    let (cwd, top) = (cwd.trim_end_matches('/'), path.trim_end_matches('/'));
    let plain = glob
        .strip_prefix('.')
        .filter(|rest| rest.starts_with('/'))
        .unwrap_or(glob);
    let starts = [Some(top), top.strip_prefix(cwd)].into_iter().flatten();
    let rest_after = |start: &str| {
        let rest = plain
            .trim_start_matches('/')
            .strip_prefix(start.strip_prefix('/')?)?;
        Some(rest).filter(|rest| rest.starts_with('/'))
    };
    let all = [plain].into_iter().chain(starts.filter_map(rest_after));
    all.map(|glob| format!("{negation}{glob}")).collect()
}

/// A line is repeated for each match that is near it, and a path for each of its matches. So the
/// size is counted again here.
fn result_of(found: Grepped, context_lines: usize) -> GrepResult {
    let mut result = GrepResult {
        matches: Vec::new(),
        truncated: found.is_truncated,
        unreadable: Some(found.unreadable).filter(|paths| !paths.is_empty()),
    };
    let mut bytes = 0;
    for (path, lines) in &found.files {
        for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.is_match) {
            bytes += path.len() + line.text.len();
            let mut context = |near: &[Line]| {
                let is_near = |it: &&Line| it.number.abs_diff(line.number) <= context_lines as u64;
                let near = near.iter().filter(is_near).map(|it| it.text.clone());
                let near = Vec::from_iter(near.inspect(|text| bytes += text.len() + 1));
                (context_lines > 0).then_some(near)
            };
            let before = context(&lines[index.saturating_sub(context_lines)..index]);
            let after = context(&lines[index + 1..lines.len().min(index + 1 + context_lines)]);
            if bytes > MAX_FOUND_BYTES {
                result.truncated = true;
                return result;
            }
            result.matches.push(GrepMatch {
                path: path.clone(),
                line: line.number,
                text: line.text.clone(),
                before,
                after,
            });
        }
    }
    result
}
