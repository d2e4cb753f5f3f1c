//! Single files and bundles. The helper opens each file and puts it in place. It moves a small one's
//! content too, and lends a large one to the agent, whose requests are quicker for bulk.

use std::sync::Arc;

use futures::future::try_join_all;
use guest_protocol::fs::{
    Actor, Delivery, Destination, Extent, Loan, Opening, Read, SMALL_FILE_BYTES,
};
use microsandbox::protocol::fs::FsOpenOptions;

use super::compression::Gauge;
use super::host::Source;
use super::transfer::{Reader, append, endless};
use super::{CHUNK_BYTES, Files, RemoteFile};
use crate::error::{Error, Result};
use crate::provider::helper::{FileReader, FileWriter, Helper};
use crate::provider::{BundleFile, MAX_BUFFER_BYTES, MAX_UNSIZED_BYTES};

const TRANSFER: Opening = Opening {
    create: true,
    exclusive: false,
    append: false,
    truncate: true,
    follows_link: true,
    flush: false,
    sync: false,
    mode: 0o666,
    start: 0,
    delivery: Delivery::Whole,
};

impl Files {
    pub async fn helper(&self) -> Result<Arc<Helper>> {
        let helper = self.helpers.upgrade().ok_or(Error::Closed)?.get().await?;
        Ok(helper.under(self.pass.clone()))
    }

    pub(super) async fn upload_all(&self, files: &[BundleFile]) -> Result<()> {
        let mut writer = (self.helper().await?).open_writer(&Actor::Transfer, |_| Ok(()))?;
        for file in files {
            // A source that cannot be read must not cost the guest its file, nor the earlier ones.
            let source = match self.source(&file.content).await {
                Ok(source) => source,
                Err(error) => return writer.finish().await.and(Err(error)),
            };
            self.upload(&mut writer, file, source).await?;
        }
        writer.finish().await
    }

    async fn upload(
        &self,
        writer: &mut FileWriter,
        file: &BundleFile,
        mut source: Source<'_>,
    ) -> Result<()> {
        writer.room().await?;
        let opened = writer.open(Destination {
            path: file.destination.clone(),
            opening: TRANSFER,
            makes_folders: true,
            exact_mode: file.mode,
            owner: file.owner,
        });
        if opened.is_err() {
            return writer.finish().await.and(opened);
        }
        if !source.is_within(SMALL_FILE_BYTES)
            && let Some(loan) = writer.borrow().await?
        {
            let draft = self.open_loan(loan, &file.destination, true).await;
            let draft = writer.check_loan().and(draft)?;
            let gauge = self.gauge(loan).await?;
            let (answers, bytes) = self.send(source, &Arc::new(draft), gauge).await?;
            try_join_all(answers).await?;
            writer.close(bytes);
            return Ok(());
        }
        while let Some(chunk) = source.next_chunk().await? {
            writer.write(&chunk).await?;
        }
        writer.close(0);
        Ok(())
    }

    async fn gauge(&self, loan: Loan) -> Result<Gauge> {
        Ok(Gauge::new(self.helper().await?, loan, self.is_local))
    }

    /// `path` is what errors call it.
    async fn open_loan(&self, loan: Loan, path: &str, is_to_write: bool) -> Result<RemoteFile> {
        let options = FsOpenOptions {
            read: !is_to_write,
            write: is_to_write,
            ..FsOpenOptions::default()
        };
        self.open_as(&loan.path(), path, options).await
    }

    /// Reads as far as the file reached when it was opened, so a growing file cannot go on for ever.
    pub(super) async fn download(
        &self,
        actor: &Actor,
        path: &str,
        follows_link: bool,
        max_bytes: u64,
    ) -> Result<Download> {
        let read = Read {
            path: path.to_owned(),
            follows_link,
            extent: Extent::Whole,
        };
        let opened = self.helper().await?.open_reader(actor, read).await?;
        self.download_from(opened, max_bytes).await
    }

    pub(super) async fn download_from(
        &self,
        opened: FileReader,
        max_bytes: u64,
    ) -> Result<Download> {
        let mut download = Download {
            lent: None,
            path: opened.path.clone(),
            opened,
            received_bytes: 0,
            max_bytes,
        };
        if let Some(loan) = download.opened.loan {
            let file = self.open_loan(loan, &download.path, false).await;
            let file = download.opened.check_loan().and(file)?;
            let (reader, info) = self.read_whole(file, self.gauge(loan).await?).await?;
            download.check_size(info.size)?;
            download.lent = Some(reader);
        }
        Ok(download)
    }
}

pub(super) struct Download {
    lent: Option<Reader>,
    opened: FileReader,
    path: String,
    received_bytes: u64,
    max_bytes: u64,
}

impl Download {
    pub async fn collect(mut self) -> Result<Vec<u8>> {
        if (self.lent.as_ref()).is_some_and(|reader| reader.end > MAX_BUFFER_BYTES) {
            let problem = "the file is over 2 GiB, too large for a Buffer; download it to a path";
            return Err(Error::guest_file(&self.path, Some("EFBIG"), problem));
        }
        let mut content = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            append(&mut content, chunk, &self.path)?;
        }
        Ok(content)
    }

    pub async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        let chunk = match &mut self.lent {
            Some(reader) => {
                let chunk = reader.next_chunk().await;
                self.opened.check_loan().and(chunk)?
            }
            None => self.opened.read(CHUNK_BYTES).await?.map(Vec::from),
        };
        self.received_bytes += chunk.as_ref().map_or(0, Vec::len) as u64;
        self.check_size(self.received_bytes)?;
        if self.lent.is_none() && self.received_bytes >= MAX_UNSIZED_BYTES {
            return Err(endless(&self.path));
        }
        Ok(chunk)
    }

    fn check_size(&self, bytes: u64) -> Result<()> {
        if bytes <= self.max_bytes {
            return Ok(());
        }
        let problem = format!(
            "it holds more than {} bytes. Raise `maxBytes` to allow more",
            self.max_bytes
        );
        Err(Error::guest_file(&self.path, Some("EFBIG"), &problem))
    }
}
