//! The quick way up: archives are unpacked in a work folder, and what they held is renamed into place.

use futures::future::try_join;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Upload, is_about_source};
use crate::error::{Error, Result};
use crate::guest::folder::Pruned;
use crate::provider::{Change, NodeKind, join};
use crate::runtime::files::directories::archive::{self, BATCHES_AT_ONCE};
use crate::runtime::files::directories::compare::Matches;
use crate::runtime::files::directories::guest_tree::unless_failed;
use crate::runtime::files::directories::plan::Item;
use crate::runtime::files::directories::transfer::each;
use crate::runtime::files::directories::tree::parents;
use crate::runtime::files::directories::work_folder::WorkFolder;

impl Upload<'_> {
    fn is_in_new_folder(&self, item: &Item) -> bool {
        let parent = parents(&item.path)
            .next()
            .and_then(|parent| self.plan.index_of(parent));
        parent.is_some_and(|parent| self.plan.items[parent].old.is_none())
    }

    /// A large file that replaces another is not, so that the guest needs no room for all of both.
    pub(super) fn is_staged(&self, item: &Item) -> bool {
        archive::is_small_file(item)
            || (item.is_folder() && item.old.is_none())
            || self.is_in_new_folder(item)
    }

    /// Unpacks the items in a work folder, and renames them into place. False if the guest could not,
    /// for want of `tar`, of room, or of one file system.
    pub(super) async fn send_staged(
        &self,
        top: &str,
        work: Option<&WorkFolder<'_>>,
        items: &[&Item],
        matches: Option<&mut Matches<'_>>,
    ) -> Result<bool> {
        let own = match work {
            Some(_) => None,
            None => unless_failed(WorkFolder::open(self.guest, top, top).await)?,
        };
        let Some(work) = work.or(own.as_ref()) else {
            return Ok(false);
        };
        let mut is_sent = Ok(work.has_tar);
        if work.has_tar {
            is_sent = match self.unpack_and_publish(work, top, items, matches).await {
                Err(error) if is_about_source(&error) => Err(error),
                outcome => unless_failed(outcome).map(|done| done.is_some()),
            };
        }
        if let Some(own) = own {
            own.close().await;
        }
        if matches!(is_sent, Ok(false)) {
            self.transfer.start_again();
        }
        is_sent
    }

    async fn unpack_and_publish(
        &self,
        work: &WorkFolder<'_>,
        top: &str,
        items: &[&Item],
        matches: Option<&mut Matches<'_>>,
    ) -> Result<()> {
        let (files, transfer, stage) = (self.guest.files(), self.transfer, &work.unpacked());
        let (folders, rest): (Vec<&Item>, Vec<&Item>) =
            items.iter().partition(|item| item.is_folder());
        let (small, large): (Vec<_>, Vec<_>) = rest
            .into_iter()
            .partition(|item| archive::is_small_file(item));
        let send = async |batch: Vec<_>| {
            let sizes = archive::send(self.host, self.guest, work, &batch, self.owner).await?;
            transfer.advance(
                sizes.iter().flatten().count() as u64,
                sizes.iter().flatten().sum(),
            );
            let outcomes = batch
                .into_iter()
                .zip(sizes)
                .map(|(item, size)| (item, size.is_some()));
            Ok::<_, Error>(outcomes.collect::<Vec<_>>())
        };
        let send_all = |items| {
            let batches: Vec<_> = archive::batches(items).into_iter().map(send).collect();
            stream::iter(batches)
                .buffer_unordered(BATCHES_AT_ONCE)
                .try_concat()
        };
        // `tar` makes the folders that it needs, and a request does not.
        let by_request = async {
            send_all(folders).await?;
            self.put_all(stage, large).await
        };
        let ((), outcomes) = try_join(by_request, send_all(small)).await?;
        let those = |is_sent| {
            outcomes
                .iter()
                .filter(move |outcome| outcome.1 == is_sent)
                .map(|outcome| outcome.0)
        };
        self.put_all(stage, those(false).collect()).await?;
        let timed = those(true).filter(|_| transfer.options.preserve_timestamps);
        each(timed, async |file| {
            files
                .set_times(&join(stage, &file.path), file.node.times)
                .await
        })
        .await?;

        if let Some(matches) = matches {
            for (folder, entries) in self.guest.survey(stage, Pruned::default()).await? {
                let folder = String::from_utf8_lossy(&folder);
                for (name, node) in entries
                    .iter()
                    .filter(|(_, node)| node.kind != NodeKind::Folder)
                {
                    let index = self
                        .plan
                        .index_of(&join(&folder, &String::from_utf8_lossy(name)));
                    index
                        .inspect(|&index| matches.note_copy(&self.plan.items[index], node.version));
                }
            }
        }
        let roots = items
            .iter()
            .filter(|item| !self.is_in_new_folder(item) && !transfer.has_omitted(&item.path));
        each(roots, |item| {
            files.change(Change::Rename {
                from: &join(stage, &item.path),
                to: &join(top, &item.path),
            })
        })
        .await
    }
}
