//! Rewords the few instructions that Buildah 1.43 would carry out otherwise than Docker.

use super::syntax::Instruction;

/// Buildah makes a `WORKDIR` only once a step runs there. This step runs the helper, which needs nothing of
/// the image, from a context that `build.sh` sets up.
pub const MAKE_WORKDIR: &str = "RUN --mount=type=bind,from=agent-relay,target=/.builder [\"/.builder/helper\", \"make-workdir\"]\n";
const SCRIPT_FOLDER: &str = "/.heredoc";

/// `rest` is the stage from this instruction on.
pub fn leaves_workdir_unmade(rest: &[Instruction]) -> bool {
    let mut later = rest[1..].iter().map(|it| it.keyword.as_str());
    rest[0].keyword == "WORKDIR"
        && later.find(|it| !matches!(*it, "ARG" | "ENV" | "LABEL")) != Some("RUN")
}

pub fn mend_heredocs(step: &mut Instruction) {
    let flags = step.flag_count();
    match (
        step.keyword.as_str(),
        &step.words[flags..],
        &mut step.heredocs[..],
    ) {
        // Buildah would put the script under /dev, where a chroot takes no mount.
        ("RUN", [opener], [script]) if script.body.trim_start_matches('\t').starts_with("#!") => {
            let (dash, path) = (
                if opener.starts_with("<<-") { "-" } else { "" },
                format!("{SCRIPT_FOLDER}/script"),
            );
            step.words[flags] = format!(
                "--mount=type=tmpfs,target={SCRIPT_FOLDER},tmpfs-mode=1777 cat >{path} <<{dash}'{}' && chmod +x {path} && {path}",
                script.name
            );
        }
        // Buildah would keep the backslash.
        ("COPY" | "ADD", _, files) => {
            for file in files.iter_mut().filter(|file| !file.is_quoted) {
                file.body = file.body.replace("\\$", "${RELAY_UNSET:-$}");
            }
        }
        _ => {}
    }
}
