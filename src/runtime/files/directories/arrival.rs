//! The checks that a download passes once all of it has arrived, and before any of it moves into place.

use super::baseline::Baseline;
use super::conflicts::{self, Review};
use super::draft::DraftTree;
use super::git::Guard;
use super::host_tree::HostTree;
use super::plan::{Action, Plan, Removal};
use super::transfer::{Reason, Transfer};
use crate::error::{Error, Result};

pub(super) struct Arrival {
    pub host: HostTree,
    pub baseline: Baseline,
    pub guard: Guard,
    /// The caller consents, or the host has nothing to lose.
    pub may_replace_all: bool,
}

impl Arrival {
    /// Gives the plan of what is to move into place, or rejects if that would undo the host's work.
    /// With it come the `.git` files that arrive, and where each leads.
    pub async fn check(
        self,
        draft: &DraftTree,
        plan: Plan,
        transfer: &Transfer,
    ) -> Result<(Plan, Vec<(String, String)>)> {
        let vet = move |draft| {
            let vetted = self.guard.vet(&self.host, &HostTree(draft), &plan)?;
            Ok((self, plan, vetted))
        };
        let (arrival, mut plan, vetted) = draft.inspect(vet).await?;
        for path in &vetted.trimmed {
            transfer.omit(path, Reason::UnsafeForGit);
        }
        skip(&mut plan, &vetted.unchanged, transfer);
        take_back(&mut plan, vetted.refused, Reason::UnsafeForGit, transfer);
        keep_what_is_not_replaced(&mut plan, transfer);
        let review = move |draft| arrival.refuse_conflicts(&HostTree(draft), plan);
        let (mut plan, kept) = draft.inspect(review).await?;
        skip(&mut plan, &kept, transfer);
        Ok((plan, vetted.pointers))
    }

    /// With the plan come the refs that stay as the host has them, and so have left the draft.
    fn refuse_conflicts(&self, draft: &HostTree, mut plan: Plan) -> Result<(Plan, Vec<String>)> {
        let (host, baseline, guard) = (&self.host, &self.baseline, &self.guard);
        let refs = guard.compare_refs(host, draft, baseline, &plan);
        plan.removals
            .retain(|removal| !refs.kept.contains(&removal.path));
        plan.add_removals(refs.hiding.into_iter().map(|path| Removal {
            path,
            is_folder: false,
        }));
        if !self.may_replace_all {
            let review = Review {
                host,
                draft,
                baseline,
                guard,
                plan: &plan,
            };
            let mut changed = review.conflicts();
            changed.extend(refs.rewound);
            conflicts::refuse(host, changed, refs.lacking)?;
        }
        let sent = plan.to_send().map(|item| &item.path);
        let kept: Vec<_> = sent
            .filter(|path| refs.kept.contains(*path))
            .cloned()
            .collect();
        for path in &kept {
            std::fs::remove_file(draft.path(path))
                .map_err(|error| Error::host_io(&host.path(path), error))?;
        }
        Ok((plan, kept))
    }
}

/// For files that have been removed from the draft, since the host's serve.
fn skip(plan: &mut Plan, paths: &[String], transfer: &Transfer) {
    for path in paths {
        if let Some(index) = plan.index_of(path) {
            transfer.take_back(plan.items[index].node);
            plan.items[index].action = Action::Skip;
        }
    }
}

/// For files and links that have been removed from the draft.
pub(super) fn take_back(plan: &mut Plan, paths: Vec<String>, reason: Reason, transfer: &Transfer) {
    for index in paths.iter().filter_map(|path| plan.index_of(path)) {
        transfer.take_back(plan.items[index].node);
        transfer.omit(&plan.items[index].path, reason);
    }
    plan.leave_out(paths);
}

/// What was to make way for an entry stays if that has been left out.
pub(super) fn keep_what_is_not_replaced(plan: &mut Plan, transfer: &Transfer) {
    (plan.removals).retain(|removal| !transfer.has_omitted_at_or_above(&removal.path));
}
