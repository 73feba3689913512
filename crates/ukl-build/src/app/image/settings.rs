//! A container image's variables, working directory and user.

use std::path::Path;

use anyhow::{Context, Error, Result};
use ukl_bundle::ImageSettings;
use ukl_image::{Config, Tree};

// The fields of a line in /etc/passwd. Those of /etc/group have the same name and number.
const NAME: usize = 0;
const NUMBER: usize = 2;
const PRIMARY_GROUP: usize = 3;
const HOME: usize = 5;

/// What `config` says, with the names of users and groups looked up in `tree`.
pub fn read(tree: &Tree, config: &Config) -> Result<ImageSettings> {
    let mut settings = ImageSettings::default();
    for variable in config.env().iter().flatten() {
        if let Some((name, value)) = variable.split_once('=') {
            settings.env.insert(name.into(), value.into());
        }
    }

    let workdir = Path::new("/").join(config.working_dir().as_deref().unwrap_or_default());
    if workdir.parent().is_some() {
        settings.workdir = Some(workdir.try_into().map_err(Error::msg)?);
    }

    if let Some(user) = config.user().as_deref().filter(|user| !user.is_empty()) {
        set_user(&mut settings, tree, user)?;
    }
    Ok(settings)
}

/// `wanted` is `USER` or `USER:GROUP`, each a name or a number.
fn set_user(settings: &mut ImageSettings, tree: &Tree, wanted: &str) -> Result<()> {
    let (user_name, group_name) = match wanted.split_once(':') {
        Some((user, group)) => (user, Some(group)),
        None => (wanted, None),
    };
    let user = Account::find(tree, "/etc/passwd", user_name)?;
    let group_name = group_name.or(user.field(PRIMARY_GROUP)).unwrap_or("0");
    let group = Account::find(tree, "/etc/group", group_name)?;

    settings.user = Some((user.number, group.number));
    settings.env.entry("HOME".into()).or_insert(user.field(HOME).unwrap_or("/").into());
    Ok(())
}

/// A user or a group.
struct Account {
    number: u32,
    /// Its line. A number needs no line, and may have no fields.
    fields: Vec<String>,
}

impl Account {
    /// The account in the file `table` that has this name or number.
    fn find(tree: &Tree, table: &str, name: &str) -> Result<Self> {
        let data = tree.read(table.as_ref()).cloned().unwrap_or_default();
        let fields = String::from_utf8_lossy(&data)
            .lines()
            .map(|line| line.split(':').map(String::from).collect::<Vec<_>>())
            .find(|fields| {
                fields.len() > NUMBER && (fields[NAME] == name || fields[NUMBER] == name)
            })
            .unwrap_or_default();
        let number = fields.get(NUMBER).map_or(name, String::as_str).parse().ok();
        let number = number.with_context(|| format!("its {table} has no `{name}`"))?;
        Ok(Self { number, fields })
    }

    fn field(&self, index: usize) -> Option<&str> {
        self.fields.get(index).map(String::as_str)
    }
}
