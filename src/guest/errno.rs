//! The names of Linux's error numbers. A guest's are these whatever the host is.

/// From 1. Two numbers are unused.
const NAMES: &str = "EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM \
    EACCES EFAULT ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY \
    ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS \
    ENOTEMPTY ELOOP - ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT \
    EBADE EBADR EXFULL ENOANO EBADRQC EBADSLT - EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG \
    EREMOTE ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD \
    EREMCHG ELIBACC ELIBBAD ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK \
    EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT ENOTSUP \
    EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET \
    ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT \
    ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL \
    EISNAM EREMOTEIO EDQUOT";

pub fn name(number: usize) -> Option<&'static str> {
    let name = NAMES.split_whitespace().nth(number.checked_sub(1)?);
    name.filter(|name| *name != "-")
}

/// The agent's errors are text, which ends with the guest's errno if there was one.
pub fn ending(error: &str) -> Option<&'static str> {
    let (_, number) = error.strip_suffix(')')?.rsplit_once("(os error ")?;
    name(number.parse().ok()?)
}

/// What glibc and musl call the errors of file calls, and GNU `rmdir` one of them.
const TEXTS: [(&str, &str); 32] = [
    ("Operation not permitted", "EPERM"),
    ("No such file or directory", "ENOENT"),
    ("Input/output error", "EIO"),
    ("I/O error", "EIO"),
    ("No such device or address", "ENXIO"),
    ("Cannot allocate memory", "ENOMEM"),
    ("Out of memory", "ENOMEM"),
    ("Permission denied", "EACCES"),
    ("Device or resource busy", "EBUSY"),
    ("Resource busy", "EBUSY"),
    ("File exists", "EEXIST"),
    ("No such device", "ENODEV"),
    ("Not a directory", "ENOTDIR"),
    ("Symbolic link not followed", "ENOTDIR"),
    ("Is a directory", "EISDIR"),
    ("Invalid argument", "EINVAL"),
    ("Too many open files in system", "ENFILE"),
    ("Text file busy", "ETXTBSY"),
    ("File too large", "EFBIG"),
    ("No space left on device", "ENOSPC"),
    ("Read-only file system", "EROFS"),
    ("Too many links", "EMLINK"),
    ("File name too long", "ENAMETOOLONG"),
    ("Filename too long", "ENAMETOOLONG"),
    ("Directory not empty", "ENOTEMPTY"),
    ("Too many levels of symbolic links", "ELOOP"),
    ("Symbolic link loop", "ELOOP"),
    ("Operation not supported", "ENOTSUP"),
    ("Not supported", "ENOTSUP"),
    ("Stale file handle", "ESTALE"),
    ("Disk quota exceeded", "EDQUOT"),
    ("Quota exceeded", "EDQUOT"),
];

/// The first error that a line ends in, by its name or its text in the C locale.
pub fn told_in(stderr: &str) -> Option<&'static str> {
    stderr.lines().find_map(|line| {
        let (_, end) = line.rsplit_once(": ")?;
        let by_text = TEXTS.iter().find(|(text, _)| *text == end);
        let by_name = || (NAMES.split_whitespace()).find(|name| *name == end && end != "-");
        by_text.map(|(_, name)| *name).or_else(by_name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_places() {
        let names = [2, 28, 40, 95, 122].map(|number| name(number).unwrap());
        assert_eq!(names, ["ENOENT", "ENOSPC", "ELOOP", "ENOTSUP", "EDQUOT"]);
        assert_eq!([0, 41, 58, 4096].map(name), [None; 4]);
    }

    #[test]
    fn an_error_is_known_by_the_end_of_its_line() {
        let errors = ["open: gone (os error 2)", "open (os error 2): x"];
        assert_eq!(errors.map(ending), [Some("ENOENT"), None]);
        let lines = [
            "rm: a: Is a directory",
            "x: y\nsh: a: ELOOP",
            "a: -",
            "EIO: a",
        ];
        assert_eq!(
            lines.map(told_in),
            [Some("EISDIR"), Some("ELOOP"), None, None]
        );
    }
}
