//! The commits of a git directory on the host, together with those that have arrived for it.

use std::collections::{HashSet, VecDeque};

use gix::ObjectId;
use gix::hash::Kind;
use gix::objs::{Exists, Find};
use gix::odb::Handle;

use super::refs::Refs;
use crate::provider::join;
use crate::runtime::files::directories::host_tree::HostTree;

const MAX_COMMIT_BYTES: usize = 64 << 20;

pub struct Commits {
    on_host: Option<Handle>,
    arrived: Option<Handle>,
    /// All that the guest's refs lead to, once that has been needed.
    reachable: std::cell::OnceCell<HashSet<ObjectId>>,
}

struct Links {
    is_tag: bool,
    /// A tag's target, or a commit's parents.
    ids: Vec<ObjectId>,
}

impl Commits {
    pub fn new(host: &HostTree, draft: &HostTree, git_dir: &str, hash: Kind) -> Self {
        let open = |tree: &HostTree| {
            let options = gix::odb::store::init::Options {
                alloc_limit_bytes: Some(MAX_COMMIT_BYTES),
                ..Default::default()
            };
            gix::odb::at_opts(tree.path(&join(git_dir, "objects")), hash, None, options).ok()
        };
        Self {
            on_host: open(host),
            arrived: open(draft),
            reachable: Default::default(),
        }
    }

    pub fn has_arrived(&self, id: ObjectId) -> bool {
        self.arrived.as_ref().is_some_and(|store| store.exists(&id))
    }

    pub fn has_parents_of(&self, id: ObjectId) -> bool {
        let exists = |id: &ObjectId| self.stores().any(|store| store.exists(id));
        self.links(id)
            .is_some_and(|links| links.ids.iter().all(exists))
    }

    pub fn descends(&self, tip: ObjectId, ancestor: ObjectId) -> bool {
        self.ancestry([tip]).any(|each| each == ancestor)
    }

    /// An annotated tag counts if what it names does.
    pub fn is_reachable(&self, id: ObjectId, from: &Refs) -> bool {
        let named = self.links(id).filter(|links| links.is_tag);
        let mut ids = named.into_iter().flat_map(|links| links.ids).chain([id]);
        ids.any(|id| self.reachable(from).contains(&id))
    }

    pub fn has_reachable_ancestor(&self, id: ObjectId, from: &Refs) -> bool {
        self.ancestry([id])
            .any(|each| self.reachable(from).contains(&each))
    }

    fn reachable(&self, from: &Refs) -> &HashSet<ObjectId> {
        let tips = from.0.values().filter_map(|each| each.id());
        self.reachable.get_or_init(|| self.ancestry(tips).collect())
    }

    /// The nearest come first.
    pub fn ancestry(
        &self,
        tips: impl IntoIterator<Item = ObjectId>,
    ) -> impl Iterator<Item = ObjectId> {
        let mut seen: HashSet<_> = tips.into_iter().collect();
        let mut queue: VecDeque<_> = seen.iter().copied().collect();
        std::iter::from_fn(move || {
            let id = queue.pop_front()?;
            let next = self.links(id).into_iter().flat_map(|links| links.ids);
            queue.extend(next.filter(|id| seen.insert(*id)));
            Some(id)
        })
    }

    fn stores(&self) -> impl Iterator<Item = &Handle> {
        self.on_host.iter().chain(&self.arrived)
    }

    fn links(&self, id: ObjectId) -> Option<Links> {
        let mut buffer = Vec::new();
        self.stores().find_map(|store| {
            let object = store.try_find(&id, &mut buffer).ok()??;
            let ids = match object.try_into_commit_iter() {
                Some(commit) => commit.parent_ids().collect(),
                None => vec![object.try_into_tag_iter()?.target_id().ok()?],
            };
            let is_tag = object.kind.is_tag();
            Some(Links { is_tag, ids })
        })
    }
}
