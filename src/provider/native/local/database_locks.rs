//! Lets our SQLite share a home with another SQLite in this process, such as the npm SDK's.
//!
//! SQLite takes POSIX locks, which belong to the process. Two copies of it would not exclude each
//! other, and closing any descriptor of a file would drop the locks of both. So ours is given
//! system calls that do three things:
//!
//! - They keep one descriptor for each locked file, which all of our connections share.
//! - They take open file description locks on it. Those conflict with POSIX locks, even within
//!   the process, and no other descriptor's close drops them.
//! - They close it only while nobody else has a lock on the file.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_short, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Once;

use parking_lot::Mutex;

/// The files of a home on which SQLite takes locks.
const LOCKED_FILES: [&str; 2] = ["msb.db", "msb.db-shm"];

struct Shared {
    /// The file's device and inode.
    id: (u64, u64),
    users: usize,
}

/// By descriptor.
static SHARED: Mutex<BTreeMap<c_int, Shared>> = Mutex::new(BTreeMap::new());

/// This must come before the first database is opened.
pub fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let calls = [
            (c"open", open as *const ()),
            (c"close", close as *const ()),
            (c"fcntl", fcntl as *const ()),
        ];
        // SAFETY: the default file system lives as long as the process, and no connection uses it
        // yet. Each function has the signature with which SQLite calls the one of its name.
        unsafe {
            let vfs = libsqlite3_sys::sqlite3_vfs_find(std::ptr::null());
            let replace = (*vfs).xSetSystemCall.expect("the Unix file system has it");
            for (name, call) in calls {
                let call = std::mem::transmute::<*const (), unsafe extern "C" fn()>(call);
                replace(vfs, name.as_ptr(), Some(call));
            }
        }
    });
}

/// Copies one of a database's files, and leaves every lock on it as it is.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let path = CString::new(from.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string.
    let descriptor = unsafe { open(path.as_ptr(), libc::O_RDWR | libc::O_CLOEXEC, 0) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it was opened above, and is closed once.
    scopeguard::defer! { unsafe { close(descriptor) }; }
    let (source, mut copy) = (borrow(descriptor), File::create(to)?);
    let (mut chunk, mut offset) = (vec![0; 64 * 1024], 0);
    loop {
        let len = source.read_at(&mut chunk, offset)?;
        if len == 0 {
            return Ok(());
        }
        copy.write_all(&chunk[..len])?;
        offset += len as u64;
    }
}

fn borrow(descriptor: c_int) -> ManuallyDrop<File> {
    // SAFETY: callers give a descriptor that is open, and it is not closed through this value.
    ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) })
}

unsafe extern "C" fn open(c_path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: SQLite gives a C string.
    let path = Path::new(OsStr::from_bytes(
        unsafe { CStr::from_ptr(c_path) }.to_bytes(),
    ));
    // SAFETY: these are the arguments that were meant for this call.
    let really_open = || unsafe { libc::open(c_path, flags, mode) };
    if !LOCKED_FILES.iter().any(|name| path.ends_with(name)) {
        return really_open();
    }
    let id_of = |found: std::fs::Metadata| (found.dev(), found.ino());
    let mut shared = SHARED.lock();
    let id = path.metadata().map(id_of).ok();
    if let Some((&descriptor, file)) = shared.iter_mut().find(|(_, file)| Some(file.id) == id) {
        file.users += 1;
        return descriptor;
    }
    let descriptor = really_open();
    // SQLite at once closes a descriptor that has the number of a standard stream.
    if descriptor > libc::STDERR_FILENO
        && let Ok(id) = borrow(descriptor).metadata().map(id_of)
    {
        shared.insert(descriptor, Shared { id, users: 1 });
    }
    descriptor
}

unsafe extern "C" fn close(descriptor: c_int) -> c_int {
    let mut shared = SHARED.lock();
    let Some(file) = shared.get_mut(&descriptor) else {
        drop(shared);
        // SAFETY: the caller owns it.
        return unsafe { libc::close(descriptor) };
    };
    file.users -= 1;
    if file.users == 0 {
        // Those that had to stay open earlier get another try.
        shared.retain(|&descriptor, file| file.users > 0 || !close_unless_locked(descriptor));
    }
    0
}

/// Either way our own locks on the file are given up.
fn close_unless_locked(descriptor: c_int) -> bool {
    let set_whole_file = |kind| {
        // SAFETY: all of its fields are numbers, and zeros mean the whole file.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = c_short::try_from(kind).unwrap_or_default();
        // SAFETY: the descriptor is open, and the command takes this type.
        unsafe { libc::fcntl(descriptor, libc::F_OFD_SETLK, &lock) == 0 }
    };
    if !set_whole_file(libc::F_WRLCK) {
        set_whole_file(libc::F_UNLCK);
        return false;
    }
    // SAFETY: it has no user left, and the caller forgets it.
    unsafe { libc::close(descriptor) };
    true
}

/// SQLite calls this as a variadic function. Everywhere else such an argument is passed as any other.
#[cfg(not(all(target_vendor = "apple", target_arch = "aarch64")))]
unsafe extern "C" fn fcntl(descriptor: c_int, command: c_int, argument: *mut c_void) -> c_int {
    // SAFETY: these are the arguments that were meant for `fcntl`.
    unsafe { control(descriptor, command, argument) }
}

/// Here a variadic argument is on the stack, where a ninth ordinary one would be.
#[cfg(all(target_vendor = "apple", target_arch = "aarch64"))]
#[expect(clippy::too_many_arguments, reason = "they fill the registers")]
unsafe extern "C" fn fcntl(
    descriptor: c_int,
    command: c_int,
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: these are the arguments that were meant for `fcntl`.
    unsafe { control(descriptor, command, argument) }
}

unsafe fn control(descriptor: c_int, command: c_int, argument: *mut c_void) -> c_int {
    let own_command = match command {
        libc::F_GETLK => Some(libc::F_OFD_GETLK),
        libc::F_SETLK => Some(libc::F_OFD_SETLK),
        libc::F_SETLKW => Some(libc::F_OFD_SETLKW),
        _ => None,
    };
    let own_command = own_command.filter(|_| SHARED.lock().contains_key(&descriptor));
    // SAFETY: a command about locks comes with a pointer to one, and any other is passed on as it is.
    unsafe {
        if own_command.is_some() {
            // The kernel insists on this, and SQLite leaves it unset.
            (&raw mut (*argument.cast::<libc::flock>()).l_pid).write(0);
        }
        libc::fcntl(descriptor, own_command.unwrap_or(command), argument)
    }
}
