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

/// What an error means, in the C library's words. For a rare one, that is left to its name.
pub fn meaning(name: &'static str) -> &'static str {
    match name {
        "EPERM" => "Operation not permitted",
        "ENOENT" => "No such file or directory",
        "EIO" => "Input/output error",
        "ENOEXEC" => "Exec format error",
        "EAGAIN" => "Resource temporarily unavailable",
        "ENOMEM" => "Cannot allocate memory",
        "EACCES" => "Permission denied",
        "EBUSY" => "Device or resource busy",
        "EEXIST" => "File exists",
        "ENOTDIR" => "Not a directory",
        "EISDIR" => "Is a directory",
        "EINVAL" => "Invalid argument",
        "EMFILE" => "Too many open files",
        "ETXTBSY" => "Text file busy",
        "EFBIG" => "File too large",
        "ENOSPC" => "No space left on device",
        "EROFS" => "Read-only file system",
        "EPIPE" => "Broken pipe",
        "ENAMETOOLONG" => "File name too long",
        "ELOOP" => "Too many levels of symbolic links",
        "ECONNRESET" => "Connection reset by peer",
        "ETIMEDOUT" => "Connection timed out",
        "ECONNREFUSED" => "Connection refused",
        "EDQUOT" => "Disk quota exceeded",
        _ => name,
    }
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
    }
}
