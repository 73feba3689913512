//! How a root of Debian's packages starts. Unlike an image, it does not say.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_bundle::ImageSettings;
use ukl_image::Tree;
use ukl_manifest::{Package, User};

use super::command::{DEFAULT_PATH, is_program};
use crate::root::packages::accounts_of;

const DATABASE: &str = "/var/lib/dpkg";

/// A shorter name would be the beginning of too many others.
const SHORTEST_PREFIX: usize = 3;

/// The settings that any application has in `tree`.
pub fn settings(tree: &Tree) -> ImageSettings {
    let folders: Vec<_> =
        program_folders(tree).iter().map(|path| path.display().to_string()).collect();
    let mut settings = ImageSettings::default();
    settings.launch.accounts = accounts_of(tree);
    settings.env.insert("PATH".into(), folders.join(":") + ":/ukl");
    settings.env.insert("LANG".into(), "C.UTF-8".into());
    settings
}

/// The settings with which `entrypoint` runs, or else the program that `package` is for, and that.
pub fn start(
    tree: &Tree,
    package: &Package,
    entrypoint: Option<&str>,
) -> Result<(ImageSettings, String)> {
    let program = match entrypoint {
        Some(program) => program.to_owned(),
        None => Installed { tree, name: package.to_string() }.main_program()?,
    };
    let mut settings = settings(tree);
    // A server that refuses root has such an account. Any other drops its privileges itself.
    let name = name_of(program.as_ref());
    if settings.launch.accounts.can_log_in(&name) {
        settings.user = Some(User::Named(name));
    }
    Ok((settings, program))
}

/// The usual folders, and then those like /usr/lib/postgresql/15/bin.
fn program_folders(tree: &Tree) -> Vec<PathBuf> {
    let libraries = Path::new("/usr/lib");
    let is_private = |path: &&Path| path.ends_with("bin") && matches!(path.iter().count(), 5 | 6);
    let private =
        tree.below(libraries).map(|(path, _)| path).filter(is_private).map(Path::to_owned);
    DEFAULT_PATH.split(':').map(PathBuf::from).chain(private).collect()
}

/// A package in a root.
struct Installed<'t> {
    tree: &'t Tree,
    name: String,
}

impl Installed<'_> {
    /// By the first rule that gives one.
    fn main_program(&self) -> Result<String> {
        let on_path = self.programs_on_path();
        let own_files = self.files();
        let is_own = |path: &&PathBuf| own_files.contains(path);
        let all: BTreeSet<_> = on_path.iter().map(|path| name_of(path)).collect();
        let own: BTreeSet<_> = on_path.iter().filter(is_own).map(|path| name_of(path)).collect();

        let longest_prefix = |name: &str| {
            let lengths = (SHORTEST_PREFIX..=name.len()).rev();
            lengths.filter_map(|length| all.get(name.get(..length)?)).next().cloned()
        };
        let namesake = all.get(&self.name).cloned();
        let found = namesake
            .or_else(|| own_files.iter().find_map(|path| self.service_program(path)))
            .or_else(|| own.first().filter(|_| own.len() == 1).cloned())
            .or_else(|| longest_prefix(&self.name))
            .or_else(|| self.provided_names().iter().find_map(|name| longest_prefix(name)));
        found.with_context(|| {
            let own = if own.is_empty() { "none".into() } else { Vec::from_iter(own).join(", ") };
            format!("name the program to run with --entrypoint; {} has {own} of its own", self.name)
        })
    }

    fn programs_on_path(&self) -> Vec<PathBuf> {
        let files = program_folders(self.tree).into_iter().flat_map(|folder| {
            let names = self.tree.list(&folder).into_iter().map(|path| name_of(&path));
            Vec::from_iter(names.map(|name| folder.join(name)))
        });
        files.filter(|path| is_program(self.tree, path)).collect()
    }

    fn text(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&self.tree.read(path.as_ref()).unwrap_or_default()).into_owned()
    }

    /// Those that it has installed.
    fn files(&self) -> Vec<PathBuf> {
        let lists = [".list", ":amd64.list"]
            .map(|end| self.text(format!("{DATABASE}/info/{}{end}", self.name)));
        lists.concat().lines().map(PathBuf::from).collect()
    }

    /// The program that `unit` starts, if it is a service of systemd's.
    fn service_program(&self, unit: &Path) -> Option<String> {
        unit.extension().filter(|&extension| extension == "service")?;
        let text = self.text(unit);
        let command = text.lines().find_map(|line| line.strip_prefix("ExecStart="))?;
        let program = command.split_whitespace().next()?;
        // A shell or `true` there stands for some other arrangement.
        let is_own = self.files().iter().any(|path| path == Path::new(program));
        is_own.then(|| program.to_owned())
    }

    /// The virtual packages that it provides, such as `java-runtime`.
    fn provided_names(&self) -> Vec<String> {
        let status = self.text(format!("{DATABASE}/status"));
        let first_line = format!("Package: {}\n", self.name);
        let record = status.split("\n\n").find(|record| record.starts_with(&first_line));
        let provides = record
            .and_then(|record| record.lines().find_map(|line| line.strip_prefix("Provides:")));
        let entries = provides.unwrap_or_default().split(',');
        entries.filter_map(|entry| entry.split_whitespace().next()).map(String::from).collect()
    }
}

fn name_of(program: &Path) -> String {
    program.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use ukl_image::Node;

    use super::*;

    #[test]
    fn each_kind_of_package_leads_to_its_program() {
        let mut tree = Tree::default();
        for (path, text) in [
            ("/usr/sbin/web", ""),
            ("/usr/bin/sql", ""),
            ("/usr/sbin/sqld", ""),
            ("/usr/bin/rg", ""),
            ("/usr/bin/java", ""),
            ("/usr/lib/postgresql/15/bin/postgres", ""),
            ("/lib/sql.service", "[Service]\nExecStart=/usr/sbin/sqld $OPTIONS\n"),
            (
                "/var/lib/dpkg/info/sql-server.list",
                "/lib/sql.service\n/usr/sbin/sqld\n/usr/bin/sql\n",
            ),
            ("/var/lib/dpkg/info/ripgrep.list", "/usr/bin\n/usr/bin/rg\n"),
            ("/var/lib/dpkg/info/tools:amd64.list", "/usr/bin/rg\n/usr/bin/sql\n"),
            (
                "/var/lib/dpkg/status",
                "Package: a\n\nPackage: jre\nProvides: b (= 1), java-runtime\n",
            ),
            ("/etc/passwd", "postgres:x:1:1::/:/bin/bash\nweb:x:2:2::/:/usr/sbin/nologin\n"),
        ] {
            tree.insert(path.as_ref(), Node::file(Vec::from(text), 0o755)).unwrap();
        }
        let start = |name: &str| start(&tree, &name.parse().unwrap(), None);

        for (package, program, user) in [
            ("web", "web", None),
            ("sql-server", "/usr/sbin/sqld", None),
            ("ripgrep", "rg", None),
            ("postgresql", "postgres", Some(User::Named("postgres".into()))),
            ("jre", "java", None),
        ] {
            let (settings, found) = start(package).unwrap();
            assert_eq!((found.as_str(), settings.user), (program, user));
        }
        let error = start("tools").unwrap_err().to_string();
        assert!(error.ends_with("--entrypoint; tools has rg, sql of its own"), "{error}");
    }
}
