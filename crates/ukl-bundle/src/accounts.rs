//! A guest's users and groups, by name.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use ukl_manifest::User;

// The fields of a line in /etc/passwd. Those of /etc/group have the same name and number.
const NAME: usize = 0;
const NUMBER: usize = 2;
const PRIMARY_GROUP: usize = 3;
const SHELL: usize = 6;

/// The field of a line in /etc/group that names its users.
const MEMBERS: usize = 3;

/// The text of /etc/passwd and /etc/group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accounts {
    /// The users.
    pub passwd: String,
    /// The groups.
    pub group: String,
}

/// Whom a process runs as.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// The user and the group.
    pub ids: (u32, u32),
    /// The supplementary groups.
    pub groups: Vec<u32>,
}

/// The accounts that init gives a guest that has none.
impl Default for Accounts {
    fn default() -> Self {
        Self {
            passwd: "root:x:0:0\nnobody:x:65534:65534\n".into(),
            group: "root:x:0:\nnogroup:x:65534:\n".into(),
        }
    }
}

impl Accounts {
    /// As with Docker, a user who is named without a group has all the groups of their account, and
    /// a number without an account has root's.
    pub fn identify(&self, user: &User) -> Result<Identity> {
        let wanted = match user {
            &User::Ids(user, group) => return Ok(Identity { ids: (user, group), groups: vec![] }),
            User::Named(wanted) => wanted,
        };
        let (user_name, group_name) = match wanted.split_once(':') {
            Some((user, group)) => (user, Some(group)),
            None => (wanted.as_str(), None),
        };
        let account = find(&self.passwd, user_name);
        let id = number(&account, user_name, "/etc/passwd")?;
        let primary = group_name.or(account.get(PRIMARY_GROUP).copied()).unwrap_or("0");
        let group = number(&find(&self.group, primary), primary, "/etc/group")?;

        // As at a login, the primary group is among them, so a setgid program cannot shed it.
        let mut groups = vec![group];
        if let (None, Some(name)) = (group_name, account.get(NAME)) {
            groups.extend(self.groups_of(name).into_iter().filter(|&other| other != group));
        }
        Ok(Identity { ids: (id, group), groups })
    }

    /// Whether there is an account called `name` that has a shell.
    pub fn can_log_in(&self, name: &str) -> bool {
        find(&self.passwd, name).get(SHELL).is_some_and(|shell| shell.ends_with("sh"))
    }

    fn groups_of(&self, name: &str) -> Vec<u32> {
        let has_member = |fields: &Vec<&str>| {
            fields
                .get(MEMBERS)
                .is_some_and(|members| members.split(',').any(|member| member == name))
        };
        lines(&self.group)
            .filter(has_member)
            .filter_map(|fields| fields[NUMBER].parse().ok())
            .collect()
    }
}

fn lines(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table
        .lines()
        .map(|line| line.split(':').collect::<Vec<_>>())
        .filter(|fields| fields.len() > NUMBER)
}

/// The fields of the line that has this name or number, or none.
fn find<'t>(table: &'t str, name: &str) -> Vec<&'t str> {
    lines(table).find(|fields| fields[NAME] == name || fields[NUMBER] == name).unwrap_or_default()
}

fn number(fields: &[&str], name: &str, file: &str) -> Result<u32> {
    let number = fields.get(NUMBER).unwrap_or(&name).parse().ok();
    // To the kernel, the highest number means "leave it as it is".
    let number = number.filter(|&number| number != u32::MAX);
    number.with_context(|| format!("the guest's {file} has no `{name}`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_are_found_as_docker_finds_them() {
        let accounts = Accounts {
            passwd: "app:x:1000:1001::/:/bin/sh\n".into(),
            group: "app:x:1001:\ncerts:x:2000:other,app\napps:x:3000:apps\n".into(),
        };
        let identify = |text: &str| accounts.identify(&User::Named(text.into()));
        for (text, ids, groups) in [
            ("app", (1000, 1001), vec![1001, 2000]),
            ("1000", (1000, 1001), vec![1001, 2000]),
            ("app:certs", (1000, 2000), vec![2000]),
            ("7", (7, 0), vec![0]),
            ("7:8", (7, 8), vec![8]),
        ] {
            assert_eq!(identify(text).unwrap(), Identity { ids, groups }, "{text}");
        }
        let error = identify("app:none").unwrap_err().to_string();
        assert_eq!(error, "the guest's /etc/group has no `none`");
    }
}
