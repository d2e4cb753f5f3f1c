//! Reading and writing a file's content as the user. A small file takes one round trip.

use bytes::Bytes;
use uuid::Uuid;

use super::{UserCall, View, check, refusal};
use crate::error::{Error, Result, SdkClass};
use crate::guest::fs::{self, Open};
use crate::provider::{MAX_BUFFER_BYTES, MAX_LINKS, MAX_UNSIZED_BYTES, NodeKind, folder_of, join};
use crate::runtime::files::{Files, normalize};
use crate::runtime::running::Running;
use crate::runtime::staging::Staged;

const READ_BYTES: u64 = 1 << 20;
const READ_AHEAD_BYTES: u64 = 2 * READ_BYTES;
const FRAME_BYTES: usize = 2 << 20;

pub struct Reader {
    script: Running,
    path: String,
    /// How much is still to be asked for. `None` once the script has been told that that is all.
    wanted: Option<u64>,
    owed: u64,
}

impl Reader {
    fn ask_ahead(&mut self) {
        while let Some(wanted) = self.wanted
            && self.owed + READ_BYTES <= READ_AHEAD_BYTES
        {
            let bytes = wanted.min(READ_BYTES);
            self.script.allow(bytes);
            self.script.send(format!("{bytes}\n"));
            self.owed += bytes;
            self.wanted = (bytes > 0).then_some(wanted - bytes);
        }
    }

    /// `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.ask_ahead();
        let Some(chunk) = self.script.read(usize::MAX).await? else {
            return check(self.script.finish().await?, &[&self.path]).map(|_| None);
        };
        self.owed = self.owed.saturating_sub(chunk.len() as u64);
        Ok(Some(chunk))
    }
}

#[derive(Clone, Copy)]
pub struct WriteOptions {
    pub open: Open,
    pub is_atomic: bool,
}

/// Dropping it closes the file, and removes a draft.
pub struct Writer {
    script: Running,
    path: String,
    /// How many of the script's empty lines are still to come.
    owed: usize,
    draft: Option<Staged>,
}

impl Writer {
    /// Ends once the guest has it. The last of the data goes with the end of the file.
    pub async fn write(&mut self, data: &[u8], is_last: bool) -> Result<()> {
        for (index, chunk) in data.chunks(FRAME_BYTES).enumerate() {
            if index > 0 {
                self.catch_up().await?;
            }
            self.script.allow(1);
            self.script
                .send([format!("{}\n", chunk.len()).as_bytes(), chunk].concat());
            self.owed += 1;
        }
        if !is_last {
            return self.catch_up().await;
        }
        self.script.send("0\n");
        check(self.script.finish().await?, &[&self.path])?;
        if let Some(draft) = self.draft.take() {
            draft.forget();
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<()> {
        while self.owed > 0 {
            acknowledgement(&mut self.script, &self.path).await?;
            self.owed -= 1;
        }
        Ok(())
    }
}

async fn acknowledgement(script: &mut Running, path: &str) -> Result<()> {
    if script.read(1).await?.is_none() {
        check(script.finish().await?, &[path])?;
        return Err(SdkClass::HELPER_FAILED.error("A file call ended early in the sandbox"));
    }
    Ok(())
}

impl UserCall {
    /// Ends once the file is open.
    pub async fn open_reader(&self, path: &str, start: u64, len: u64) -> Result<Reader> {
        let path = self.resolve(path).await?;
        let request = self.request(fs::read(&path, start));
        let mut reader = Reader {
            script: Running::new(self.call.connection.clone(), request),
            path,
            wanted: Some(len),
            owed: 0,
        };
        reader.script.allow(1);
        reader.ask_ahead();
        acknowledgement(&mut reader.script, &reader.path).await?;
        Ok(reader)
    }

    pub async fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        let _turn = self.turn().await;
        let mut reader = self.open_reader(path, 0, u64::MAX).await?;
        let (mut content, mut limit) = (Vec::new(), None);
        while let Some(chunk) = reader.next().await? {
            content
                .try_reserve(chunk.len())
                .map_err(|_| refusal("ENOMEM"))?;
            content.extend(chunk);
            let len = content.len() as u64;
            if limit.is_none() && len >= READ_BYTES {
                limit = Some(self.read_limit(&reader.path).await?);
            }
            if limit.is_some_and(|limit| len > limit) {
                return Err(too_large());
            }
        }
        Ok(content)
    }

    /// The agent may be asked, since the user has the file open.
    async fn read_limit(&self, path: &str) -> Result<u64> {
        let node = self.call.connection.files().stat(path).await?;
        match node.filter(|node| node.kind == NodeKind::File && node.size > 0) {
            Some(file) if file.size > MAX_BUFFER_BYTES => Err(too_large()),
            Some(_) => Ok(MAX_BUFFER_BYTES),
            None => Ok(MAX_UNSIZED_BYTES),
        }
    }

    /// Nothing happens in the guest until the first write, which may be empty.
    pub async fn writer(&self, path: &str, options: WriteOptions) -> Result<Writer> {
        let (mut path, mut open) = (self.resolve(path).await?, options.open);
        let (mut draft, mut owner) = (None, None);
        if options.is_atomic {
            let old = if open.exclusive {
                None
            } else {
                self.follow(&mut path).await?
            };
            // A device has no content to replace, and a folder is refused by the usual way.
            if !path.ends_with('/')
                && old
                    .as_ref()
                    .is_none_or(|old| old.mode & fs::TYPE_BITS == fs::FILE)
            {
                let name = format!(".write-{}", Uuid::new_v4().simple());
                draft = Some(join(folder_of(&path), &name));
                owner = old.as_ref().map(|old| (old.uid, old.gid));
                open.mode = old.map_or(open.mode, |old| old.mode);
            }
        }
        let request = self.request(fs::write(&path, open, draft.as_deref(), owner));
        let script = Running::new(self.call.connection.clone(), request);
        script.allow(1);
        Ok(Writer {
            script,
            path,
            owed: 1,
            draft: draft.map(|draft| self.call.remove_on_drop(draft, self.user.clone())),
        })
    }

    /// Makes `path` the name that a write to it would reach, and says what is there.
    async fn follow(&self, path: &mut String) -> Result<Option<fs::Stat>> {
        for _ in 0..=MAX_LINKS {
            match self.stat(path, false).await {
                Ok(found) if found.mode & fs::TYPE_BITS == fs::LINK => {}
                Err(error) if error.errno() == Some("ENOENT") => return Ok(None),
                found => return found.map(Some),
            }
            let target = String::from_utf8(self.read_link(path).await?.into());
            let target = target.map_err(|_| refusal("EILSEQ"))?;
            let start = if target.starts_with('/') {
                ""
            } else {
                folder_of(path)
            };
            *path = join(start, &target);
        }
        Err(refusal("ELOOP"))
    }
}

impl Files {
    /// It takes its turn with the uploads to its path.
    pub fn write_as_user(
        self: std::sync::Arc<Self>,
        view: View,
        path: String,
        data: Bytes,
        options: WriteOptions,
    ) -> impl Future<Output = Result<()>> {
        let name = view.target.name.clone();
        let arrival = self.arrivals.join(vec![name.clone()]);
        async move {
            let call = self.as_user(view).await?;
            let path = call.resolve(&path).await?;
            let _ticket = self.in_turn(arrival, vec![(name, normalize(&path))]).await;
            let mut writer = call.writer(&path, options).await?;
            let _turn = call.turn().await;
            writer.write(&data, true).await
        }
    }
}

fn too_large() -> Error {
    SdkClass::TOO_LARGE_TO_READ.error(
        "The file is over 2 GiB, or has no size and did not end within 256 MiB. Use createReadStream",
    )
}
