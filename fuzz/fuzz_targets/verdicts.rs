//! Whatever a guest answers, no parser panics or finds a result that the answer does not hold.
#![no_main]

use relay_fuzz::error::summary;
use relay_fuzz::guest::folder;
use relay_fuzz::guest::lease;
use relay_fuzz::guest::session::directory_name;
use relay_fuzz::guest::verdict::{self, Admission, LogFile, Status, WriteAnswer};

const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let answer = String::from_utf8_lossy(bytes);
    let line = answer.trim();
    let is_stated = |number: u64| number <= MAX_SAFE_INTEGER && line.contains(&number.to_string());
    let check_status = |status| {
        if let Status::Exited(code) = status {
            assert!(line.contains("EXIT ") && is_stated(code.unsigned_abs()));
        }
    };

    match verdict::admission(&answer) {
        Some(Admission::Admitted(pid)) => assert!(line.starts_with("ADMITTED ") && !pid.is_empty()),
        Some(Admission::Claimed(pid)) => assert!(line.starts_with("CLAIMED ") && !pid.is_empty()),
        _ => {}
    }
    verdict::status(&answer).into_iter().for_each(check_status);
    if let Some(seen) = verdict::observation(&answer) {
        assert!(!matches!(seen.log, LogFile::Bytes(bytes) if !is_stated(bytes)));
        check_status(seen.state.status);
    }
    if let Some(runs) = verdict::listing(&answer) {
        assert_eq!(line.lines().last(), Some("END"));
        for run in runs {
            let is_listed = |id: String| line.contains(&format!("{} ", directory_name(&id)));
            assert!(run.session_id.is_none_or(is_listed));
            check_status(run.state.status);
        }
    }
    if let Some(lease::Answer::Held { token, .. }) = lease::parse_answer(&answer) {
        assert!(line.starts_with("HELD ") && is_stated(token));
    }
    if verdict::write(&answer) == Some(WriteAnswer::Written) {
        assert_eq!(line, "WRITTEN");
    }
    if let Some(dumped) = verdict::hex_dump(&answer) {
        let digits = bytes.iter().filter(|byte| byte.is_ascii_hexdigit());
        assert_eq!(dumped.len() * 2, digits.count());
    }
    if let Some((_, entries)) = folder::parse_survey(bytes) {
        assert!(bytes.ends_with(b"end\n") && entries.len() <= answer.matches("//\n").count());
    }
    assert!(summary(&answer).encode_utf16().count() <= 201);
});
