//! Whatever a guest answers, no parser panics or finds a result that the answer does not hold.
#![no_main]

use guest_protocol::record::MAX_SAFE_INTEGER;
use guest_protocol::run::{Admission, LogFile, Status};
use relay_fuzz::error::summary;
use relay_fuzz::verdict;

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
        Some(Admission::Adopted(pid)) => assert!(line.starts_with("CLAIMED ") && !pid.is_empty()),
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
            assert!(line.contains(&format!("{} {} ", run.name, run.id)));
            check_status(run.state.status);
        }
    }
    if let Some(dumped) = verdict::hex_dump(&answer) {
        let digits = bytes.iter().filter(|byte| byte.is_ascii_hexdigit());
        assert_eq!(dumped.len() * 2, digits.count());
    }
    assert!(summary(&answer).encode_utf16().count() <= 201);
});
