//! Users and groups, read from the guest's own files, since a static program cannot use NSS.

use std::io;

use guest_protocol::{Failure, Owner, Reply};
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

pub struct User {
    pub ids: Owner,
    pub groups: Vec<Gid>,
    pub home: Option<String>,
}

impl User {
    /// `spec` is a name, a uid, or either of those with `:` and a group.
    pub fn find(spec: &str) -> Reply<Self> {
        Self::find_in(
            spec,
            &read_table("/etc/passwd")?,
            &read_table("/etc/group")?,
        )
    }

    /// It follows the agent: a uid that `passwd` lacks has group 0, and no other.
    fn find_in(spec: &str, passwd: &str, groups: &str) -> Reply<Self> {
        let (user, group) = match spec.split_once(':') {
            Some((user, group)) => (user.trim(), Some(group.trim())),
            None => (spec.trim(), None),
        };
        let account = rows(passwd).find_map(|row| {
            let [name, _, uid, gid, _, home, ..] = row[..] else {
                return None;
            };
            let (uid, gid) = (parse_id(uid)?, parse_id(gid)?);
            let is_meant = parse_id(user).map_or(name == user, |wanted| wanted == uid);
            is_meant.then_some((name, Owner { uid, gid }, home))
        });
        let mut ids = match account {
            Some((_, ids, _)) => ids,
            None => Owner {
                uid: parse_id(user).ok_or(Failure::UnknownUser)?,
                gid: 0,
            },
        };
        let group_rows = || {
            rows(groups).filter_map(|row| match row[..] {
                [name, _, gid, members] => Some((name, parse_id(gid)?, members)),
                _ => None,
            })
        };
        if let Some(group) = group {
            let by_name = || group_rows().find(|row| row.0 == group).map(|row| row.1);
            ids.gid = (parse_id(group).or_else(by_name)).ok_or(Failure::UnknownGroup)?;
        }
        let mut member_of = Vec::new();
        if let Some((name, ..)) = account {
            let joined = group_rows().filter(|(_, gid, members)| {
                *gid != ids.gid && members.split(',').any(|member| member == name)
            });
            member_of.push(ids.gid);
            member_of.extend(joined.map(|row| row.1));
        }
        Ok(Self {
            ids,
            groups: member_of.into_iter().map(Gid::from_raw).collect(),
            home: account.and_then(|(.., home)| (!home.is_empty()).then(|| home.to_owned())),
        })
    }

    pub fn uid(&self) -> Uid {
        Uid::from_raw(self.ids.uid)
    }

    pub fn gid(&self) -> Gid {
        Gid::from_raw(self.ids.gid)
    }

    /// Makes the kernel judge this thread's file calls as the user's. The real and saved ids stay
    /// root's, so the user can neither signal nor trace the thread.
    pub fn assume(&self) -> io::Result<Assumed> {
        let assumed = Assumed(());
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(None, self.gid(), None)?;
        set_thread_res_uid(None, self.uid(), None)?;
        Ok(assumed)
    }
}

/// Dropping it makes the thread root's again.
pub struct Assumed(());

impl Drop for Assumed {
    fn drop(&mut self) {
        set_thread_res_uid(None, Uid::ROOT, None).expect("the saved uid is root's");
        // A user namespace that maps one user may refuse these, and has then changed nothing.
        let _ = set_thread_res_gid(None, Gid::ROOT, None);
        let _ = set_thread_groups(&[]);
    }
}

/// To the kernel, the largest id means "leave it as it is", which would be root.
fn parse_id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect())
}

/// An image need have no such file.
fn read_table(path: &str) -> io::Result<String> {
    match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        read => Ok(String::from_utf8_lossy(&read?).into_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "root:x:0:0::/root:/bin/sh\n#\nagent:x:1000:100::/home/agent:/bin/sh\n";
    const GROUPS: &str = "users:x:100:agent\ndocker:x:999:ops,agent\nagents:x:7:agents\n";

    fn find(spec: &str) -> Reply<(u32, u32, Vec<u32>)> {
        let user = User::find_in(spec, PASSWD, GROUPS)?;
        let groups = user.groups.iter().map(|gid| gid.as_raw()).collect();
        Ok((user.ids.uid, user.ids.gid, groups))
    }

    #[test]
    fn a_user_has_the_groups_that_list_it() {
        assert_eq!(find("agent"), Ok((1000, 100, vec![100, 999])));
        assert_eq!(find(" 1000 : agents"), Ok((1000, 7, vec![7, 100, 999])));
        assert_eq!(find("1234"), Ok((1234, 0, vec![])));
    }

    #[test]
    fn an_unknown_name_or_an_id_that_would_stay_root_is_refused() {
        for spec in ["nobody", "", ":0", "4294967295"] {
            assert_eq!(find(spec), Err(Failure::UnknownUser));
        }
        for spec in ["agent:", "agent:wheel", "agent:4294967295"] {
            assert_eq!(find(spec), Err(Failure::UnknownGroup));
        }
    }
}
