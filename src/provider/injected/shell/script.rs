//! A script's text, with the files that it names put in: a guest has none of them.
//! `scripts/guest-script.mjs` does the same for JavaScript.

macro_rules! parts {
    ($($file:literal),*) => { [$(($file, include_str!(concat!("scripts/", $file)))),*] };
}

/// Each names only later ones.
const PARTS: [(&str, &str); 8] = parts!(
    "pipeline.sh",
    "relay.sh",
    "wrapper.sh",
    "lib/observe.sh",
    "lib/pipe.sh",
    "lib/tree.sh",
    "lib/common.sh",
    "lib/state.sh"
);

macro_rules! script {
    ($file:literal) => {{
        static TEXT: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
            super::script::expand(include_str!(concat!("scripts/", $file)))
        });
        TEXT.as_str()
    }};
}
pub(super) use script;

/// Replaces the line `. ./FILE` with that file, and `$(cat ./FILE)` with its text in quotes.
pub fn expand(script: &str) -> String {
    PARTS
        .iter()
        .fold(script.to_owned(), |script, (file, text)| {
            let script = script.replace(&format!(". ./{file}\n"), text);
            script.replace(&format!("$(cat ./{file})"), &quote(text))
        })
}

pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
