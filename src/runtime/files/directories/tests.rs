//! Downloads from a guest that lies.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use guest_protocol::tree::{self, Batch, Content, Identity, Survey};
use tempfile::TempDir;

use super::download::{self, DownloadOptions, is_unfit_for_windows};
use super::draft::{DraftTree, Finish};
use super::guest_tree::MAX_DEPTH;
use super::transfer::{OnProgress, Progress, Transfer, TransferOptions};
use crate::error::Result;
use crate::provider::NodeKind::{self, File, Folder, Link, Special};
use crate::provider::{FileSystem, GuestFolder, Node, Owner, Times, Uploaded};

const TOP: &str = "/top";
const LIMITS: DownloadOptions = DownloadOptions {
    max_bytes: 1000,
    max_entries: 5000,
    inside_links_only: false,
    overwrite: false,
};

type Page = Vec<(String, Node)>;
type Pages = Box<dyn Iterator<Item = Page> + Send>;

/// Lists what it is told to. Its files say that they are empty, and are not. A file named
/// `endless` never ends, one named `stalled` never goes on, one named `gone` cannot be looked at, and every link points at `outside`.
struct Liar {
    list: Box<dyn Fn(&str) -> Pages + Send + Sync>,
    /// Holds `hostDir` and `outside`.
    host: TempDir,
}

fn node(kind: NodeKind) -> Node {
    Node {
        kind,
        mode: 0o7777,
        size: 0,
        times: Times::default(),
        owner: Owner::default(),
        version: None,
    }
}

fn page(entries: &[(&str, NodeKind)]) -> Page {
    let entry = |&(name, kind): &(&str, NodeKind)| (name.to_owned(), node(kind));
    entries.iter().map(entry).collect()
}

impl Liar {
    fn new(list: impl Fn(&str) -> Pages + Send + Sync + 'static) -> Arc<Self> {
        let host = TempDir::new().unwrap();
        fs::create_dir(host.path().join("outside")).unwrap();
        Arc::new(Self {
            list: Box::new(list),
            host,
        })
    }

    /// Every folder beneath the top holds one file.
    fn listing(top: &[(&str, NodeKind)]) -> Arc<Self> {
        let (top, beneath) = (page(top), page(&[("file", File)]));
        Self::new(move |path| {
            let page = if path.is_empty() { &top } else { &beneath };
            Box::new(std::iter::once(page.clone()))
        })
    }

    fn path(&self, path: &str) -> PathBuf {
        self.host.path().join(path)
    }

    async fn download(self: &Arc<Self>, on_progress: OnProgress) -> Result<()> {
        let transfer = Transfer::new(TransferOptions::default(), on_progress);
        let (baselines, host_dir) = (TempDir::new().unwrap(), self.path("hostDir"));
        download::run(
            &**self,
            &baselines.path().join("sandbox"),
            TOP,
            &host_dir,
            LIMITS,
            &transfer,
        )
        .await
    }

    fn assert_nothing_written(&self) {
        assert_eq!(fs::read_dir(self.path("")).unwrap().count(), 1);
        assert_eq!(fs::read_dir(self.path("outside")).unwrap().count(), 0);
    }

    async fn assert_refused(self: &Arc<Self>, words: &str) {
        let error = self.download(Box::new(drop)).await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        self.assert_nothing_written();
    }
}

impl FileSystem for Liar {
    fn folder(&self, _: &str) -> Result<Box<dyn GuestFolder + '_>> {
        Ok(Box::new(self))
    }
}

#[async_trait]
impl GuestFolder for &Liar {
    async fn top(&self) -> Result<Option<(Node, Identity)>> {
        Ok(Some((node(Folder), Identity::default())))
    }

    fn survey(&self, Survey { folder, .. }: Survey) -> BoxStream<'_, Result<tree::Page>> {
        let pages = (self.list)(&folder).map(|page| (page, false));
        let page = move |(page, is_last): (Page, bool)| {
            let entry = |(name, node): (String, Node)| {
                let node = if name == "gone" { Err(2) } else { Ok(node) };
                (name.into(), node)
            };
            Ok(tree::Page {
                folder: folder.clone(),
                entries: page.into_iter().map(entry).collect(),
                is_last,
            })
        };
        stream::iter(pages.chain([(Page::new(), true)]).map(page)).boxed()
    }

    async fn digests(&self, _: Vec<String>, _: u64) -> Result<Vec<Option<Bytes>>> {
        unreachable!("nothing is compared")
    }

    async fn fetch(&self, paths: Vec<String>) -> Result<Vec<Content>> {
        Ok(vec![match paths[0].as_str() {
            "link" => Content::Link(self.path("outside").display().to_string().into()),
            _ => Content::Large,
        }])
    }

    fn is_slow(&self) -> bool {
        false
    }

    async fn upload(
        &self,
        _: tree::Upload,
        _: usize,
        _: BoxStream<'_, Result<Batch>>,
    ) -> Result<Uploaded> {
        unreachable!("nothing is uploaded")
    }

    fn read(&self, path: &str) -> BoxStream<'_, Result<Vec<u8>>> {
        let chunks = stream::repeat(Ok(b"chunk".to_vec()));
        match path.rsplit('/').next() {
            Some("endless") => chunks.boxed(),
            Some("stalled") => chunks.take(2).chain(stream::pending()).boxed(),
            Some("special") => panic!("a FIFO is not to be opened"),
            _ => chunks.take(2).boxed(),
        }
    }
}

#[tokio::test]
async fn a_name_is_one_entry_of_its_folder() {
    let long = "n".repeat(256);
    for name in [
        "",
        ".",
        "..",
        "../file",
        "../../outside/x",
        "link/x",
        "/link",
        "a\0b",
        &long,
    ] {
        for kind in [File, Folder, Link] {
            let liar = Liar::listing(&[(name, kind), ("link", Link)]);
            liar.assert_refused("is not a file name").await;
        }
    }
}

#[tokio::test]
async fn a_name_cannot_be_both_a_link_and_something_else() {
    for kind in [File, Folder, Link] {
        let liar = Liar::listing(&[("name", kind), ("name", Link)]);
        liar.assert_refused("is listed twice").await;
    }
}

/// As on a host that ignores case, where `name` and `NAME` pass for two in a listing.
#[tokio::test]
async fn the_host_decides_which_names_are_the_same() {
    let liar = Liar::listing(&[]);
    let finish = Finish {
        mode: 0o755,
        times: None,
    };
    let draft = DraftTree::open(&liar.path("hostDir"), finish)
        .await
        .unwrap();
    draft
        .add_folders(vec![("folder".to_owned(), finish)])
        .await
        .unwrap();
    draft.add_link("link", "folder".to_owned()).await.unwrap();
    (draft.add_chunk("file", vec![1], true, None).await).unwrap();
    for name in ["folder", "link", "file"] {
        for second in [
            draft.add_folders(vec![(name.to_owned(), finish)]).await,
            draft.add_chunk(name, vec![2], true, None).await,
            draft.add_link(name, "x".to_owned()).await,
        ] {
            let error = second.unwrap_err().to_string();
            assert!(error.contains("takes for the same"), "{error}");
        }
    }
}

#[test]
fn windows_has_more_names_that_are_not_files() {
    for name in [
        r"..\x",
        "C:x",
        "file:stream",
        "nul",
        "Con .txt",
        "COM1.log",
        "lpt²",
        "a.",
        ".. ",
        "a\n",
    ] {
        assert!(is_unfit_for_windows(name), "{name}");
    }
    for name in ["console", "COM", "COM12", ".git", "a.nul"] {
        assert!(!is_unfit_for_windows(name), "{name}");
    }
}

#[tokio::test]
async fn what_never_ends_meets_a_limit() {
    let endless_file = Liar::listing(&[("endless", File)]);
    endless_file.assert_refused("`maxBytes`").await;
    for kind in [File, Special] {
        let pages = move |_: &str| -> Pages {
            Box::new((0u64..).map(move |index| vec![(index.to_string(), node(kind))]))
        };
        Liar::new(pages).assert_refused("`maxEntries`").await;
    }
    Liar::new(|_| Box::new(std::iter::repeat(Page::new())))
        .assert_refused("`maxEntries`")
        .await;
    let depth = format!("more than {MAX_DEPTH} folders deep");
    for (name, words) in [
        ("a".to_owned(), &*depth),
        ("a".repeat(255), "too long a path"),
    ] {
        let liar = Liar::new(move |_| Box::new(std::iter::once(page(&[(&name, Folder)]))));
        liar.assert_refused(words).await;
    }
}

#[tokio::test]
async fn long_paths_cannot_fill_the_memory() {
    let liar = Liar::new(|path| {
        let (count, kind) = if path.len() < 2000 {
            (1, Folder)
        } else {
            (4000, File)
        };
        Box::new((0..count).map(move |index| vec![(format!("{index:0200}"), node(kind))]))
    });
    liar.assert_refused("bytes of paths").await;
}

#[tokio::test]
async fn an_entry_that_cannot_be_read_is_not_passed_over() {
    let liar = Liar::listing(&[("gone", File), ("file", File)]);
    liar.assert_refused("cannot be read").await;
}

#[tokio::test]
async fn nothing_is_special_or_set_id() {
    let liar = Liar::listing(&[("folder", Folder), ("special", Special)]);
    liar.download(Box::new(drop)).await.unwrap();
    let mode = |path| fs::metadata(liar.path(path)).unwrap().permissions().mode() & 0o7777;
    let modes = ["hostDir", "hostDir/folder", "hostDir/folder/file"].map(mode);
    assert_eq!(modes, [0o1777, 0o1777, 0o777]);
    assert_eq!(fs::read_dir(liar.path("hostDir")).unwrap().count(), 1);
    let content = fs::read(liar.path("hostDir/folder/file")).unwrap();
    assert_eq!(content, b"chunkchunk");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_download_leaves_nothing() {
    let liar = Liar::listing(&[("folder", Folder), ("stalled", File)]);
    let written = Arc::new(tokio::sync::Notify::new());
    let on_progress = {
        let written = written.clone();
        move |progress: Progress| {
            if progress.bytes > 0 {
                written.notify_one();
            }
        }
    };
    tokio::select! {
        outcome = liar.download(Box::new(on_progress)) => panic!("it ended with {outcome:?}"),
        () = written.notified() => {}
    }
    liar.assert_nothing_written();
}
