//! The functions of Linux that the shortcuts stand in for, and the versions of each that have been
//! reviewed.
//!
//! A fix that a point release makes to such a function does not reach its shortcut. So a shortcut
//! is on only while each of its functions has a hash that kernel/reviewed.txt lists.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ukl_host::files;

use super::function;

/// Where the list is in the checkout.
pub const REVIEWED_LIST: &str = "kernel/reviewed.txt";

/// Where [`Review::header`] goes in Linux.
pub const REVIEWED_HEADER: &str = "arch/x86/ukl/reviewed.h";

/// The shortcuts that can be turned off, as the list's headings name them.
const SHORTCUTS: [&str; 13] = [
    "bypass",
    "direct file calls",
    "direct socket calls",
    "direct sendfile",
    "fast read",
    "fast reply",
    "fast request",
    "fast prediction",
    "fast poll",
    "direct output",
    "direct rings",
    "batching",
    "fast fault",
];

/// Stands for the hash of a function that its file does not define.
const ABSENT: &str = "absent";

/// A list in the form of kernel/reviewed.txt.
pub struct ReviewedList {
    text: String,
    entries: Vec<Entry>,
}

/// A function in the list.
struct Entry {
    /// The index of its line.
    line: usize,
    shortcut: &'static str,
    file: String,
    function: String,
    hashes: Vec<String>,
}

/// How one source of Linux compares with a list.
pub struct Review {
    /// The source's release, such as `6.12.122`.
    pub release: String,
    /// In the order of the list.
    pub unreviewed: Vec<Unreviewed>,
}

/// A function whose hash in the source is not in the list.
pub struct Unreviewed {
    /// The shortcut that stands in for it.
    pub shortcut: &'static str,
    /// Its file in Linux.
    pub file: String,
    /// Its name.
    pub function: String,
    hash: String,
    /// The index of its line in the list.
    line: usize,
}

impl ReviewedList {
    /// Reads the list in the file at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        let list = Self::parse(files::read_text(path)?);
        list.with_context(|| format!("{} is not a list of reviewed functions", path.display()))
    }

    fn parse(text: String) -> Result<Self> {
        let mut entries = Vec::new();
        let mut shortcut = None;
        for (index, line) in text.lines().map(str::trim).enumerate() {
            let place = || format!("line {}", index + 1);
            if let Some(heading) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                shortcut = Some(known_shortcut(heading).with_context(place)?);
            } else if !line.is_empty() && !line.starts_with('#') {
                entries.push(Entry::parse(line, index, shortcut).with_context(place)?);
            }
        }
        for shortcut in SHORTCUTS {
            let has_function = entries.iter().any(|entry| entry.shortcut == shortcut);
            ensure!(has_function, "it has no function under [{shortcut}]");
        }
        Ok(Self { text, entries })
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// Compares the list with Linux `release`, whose unpatched files `read` gives by name.
    pub fn review(&self, release: &str, read: impl Fn(&str) -> Result<String>) -> Result<Review> {
        let mut unreviewed = Vec::new();
        for entry in &self.entries {
            let hash = function::hash(&read(&entry.file)?, &entry.function);
            let hash = hash.unwrap_or_else(|| ABSENT.to_owned());
            if !entry.hashes.contains(&hash) {
                unreviewed.push(Unreviewed {
                    shortcut: entry.shortcut,
                    file: entry.file.clone(),
                    function: entry.function.clone(),
                    hash,
                    line: entry.line,
                });
            }
        }
        Ok(Review { release: release.to_owned(), unreviewed })
    }

    /// The list's text, with the hashes that `review` found for `functions` added to the old ones.
    pub fn with_recorded(&self, review: &Review, functions: &[String]) -> Result<String> {
        let Review { release, unreviewed } = review;
        for name in functions {
            let awaits_review = unreviewed.iter().any(|found| found.function == *name);
            ensure!(awaits_review, "no function `{name}` awaits review in Linux {release}");
        }

        let mut lines: Vec<_> = self.text.lines().map(str::to_owned).collect();
        for found in unreviewed.iter().filter(|found| functions.contains(&found.function)) {
            lines[found.line] += &format!(" {release}={}", found.hash);
        }
        Ok(lines.join("\n") + "\n")
    }
}

impl Entry {
    /// Parses `FILE FUNCTION RELEASE=HASH...`, which is under the heading for `shortcut`.
    fn parse(text: &str, line: usize, shortcut: Option<&'static str>) -> Result<Self> {
        let shortcut = shortcut.context("a function comes before any [shortcut]")?;
        let words: Vec<_> = text.split_whitespace().collect();
        let [file, function, versions @ ..] = words.as_slice() else {
            bail!("`{text}` is not FILE FUNCTION RELEASE=HASH...");
        };
        let mut hashes = Vec::new();
        for version in versions {
            let (_release, hash) =
                version.split_once('=').with_context(|| format!("`{version}` has no `=HASH`"))?;
            hashes.push(hash.to_owned());
        }
        Ok(Self { line, shortcut, file: file.to_string(), function: function.to_string(), hashes })
    }
}

impl Review {
    /// The C header that tells our kernel code which shortcuts are on.
    pub fn header(&self) -> String {
        let mut header = format!("/* The build writes this file, from {REVIEWED_LIST}. */\n");
        for shortcut in SHORTCUTS {
            let is_on = self.unreviewed.iter().all(|found| found.shortcut != shortcut);
            header += &format!("#define {} {}\n", constant(shortcut), u8::from(is_on));
        }
        header
    }

    /// What to tell the user, if any shortcut is off.
    pub fn warning(&self) -> Option<String> {
        if self.unreviewed.is_empty() {
            return None;
        }
        let mut warning = format!(
            "warning: some fast paths are off, because Linux {} has changed functions that they \
             stand in for:\n",
            self.release
        );
        for Unreviewed { shortcut, file, function, hash, .. } in &self.unreviewed {
            let change = if hash == ABSENT { "is not" } else { "has changed" };
            warning += &format!("  {shortcut}: {function} {change} in {file}\n");
        }
        warning += "Linux's own code does their work until the changes are reviewed; see \
                    \"When Linux changes\" in the manual";
        Some(warning)
    }
}

fn known_shortcut(heading: &str) -> Result<&'static str> {
    let known = SHORTCUTS.into_iter().find(|shortcut| *shortcut == heading);
    known.with_context(|| format!("[{heading}] is not one of: {}", SHORTCUTS.join(", ")))
}

/// The name of the header's constant for `shortcut`.
fn constant(shortcut: &str) -> String {
    format!("UKL_REVIEWED_{}", shortcut.to_uppercase().replace(' ', "_"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::assets;

    const OLD_LINUX: &str = "int usual(void)\n{\n}\n\nint send(void)\n{\n\treturn 1;\n}\n";
    const NEW_LINUX: &str = "int usual(void)\n{\n}\n\nint send(void)\n{\n\treturn 2;\n}\n";

    fn review(list: &ReviewedList, release: &str, source: &str) -> Review {
        list.review(release, |_| Ok(source.to_owned())).unwrap()
    }

    fn record(list: &ReviewedList, review: &Review, functions: &[&str]) -> Result<ReviewedList> {
        let functions: Vec<_> = functions.iter().map(ToString::to_string).collect();
        ReviewedList::parse(list.with_recorded(review, &functions)?)
    }

    /// Each shortcut stands in for `usual`, and fast reply for `send` too.
    fn list_for_old_linux() -> ReviewedList {
        let mut text = SHORTCUTS.map(|shortcut| format!("[{shortcut}]\nnet/a.c usual\n")).concat();
        text += "\n# A comment\n[fast reply]\nnet/a.c send\n";
        let list = ReviewedList::parse(text).unwrap();
        record(&list, &review(&list, "6.12.1", OLD_LINUX), &["usual", "send"]).unwrap()
    }

    fn constants_that_are_off(review: &Review) -> Vec<String> {
        let header = review.header();
        let off =
            header.lines().filter_map(|line| line.strip_prefix("#define ")?.strip_suffix(" 0"));
        off.map(str::to_owned).collect()
    }

    #[test]
    fn a_reviewed_source_has_every_shortcut_and_no_warning() {
        let review = review(&list_for_old_linux(), "6.12.2", OLD_LINUX);
        assert_eq!(review.header().matches(" 1\n").count(), SHORTCUTS.len());
        assert_eq!(review.warning(), None);
    }

    #[test]
    fn a_changed_function_is_named_and_turns_off_only_its_own_shortcut() {
        let review = review(&list_for_old_linux(), "6.12.2", NEW_LINUX);
        assert_eq!(constants_that_are_off(&review), ["UKL_REVIEWED_FAST_REPLY"]);
        let warning = review.warning().unwrap();
        assert!(warning.contains("Linux 6.12.2") && !warning.contains("usual"), "{warning}");
        assert!(warning.contains("fast reply: send has changed in net/a.c"), "{warning}");
    }

    #[test]
    fn a_function_that_has_gone_does_so_too() {
        let review = review(&list_for_old_linux(), "6.12.2", &OLD_LINUX.replace("send", "post"));
        assert_eq!(constants_that_are_off(&review), ["UKL_REVIEWED_FAST_REPLY"]);
        assert!(review.warning().unwrap().contains("send is not in net/a.c"));
    }

    #[test]
    fn a_recorded_hash_joins_the_old_ones() {
        let list = list_for_old_linux();
        let list = record(&list, &review(&list, "6.12.2", NEW_LINUX), &["send"]).unwrap();
        for source in [OLD_LINUX, NEW_LINUX] {
            assert!(review(&list, "6.12.3", source).unreviewed.is_empty());
        }
        assert!(list.text.contains("# A comment\n") && list.text.contains(" 6.12.2="));
    }

    #[test]
    fn only_the_functions_that_are_named_are_recorded() {
        let list = list_for_old_linux();
        let nothing_left = review(&list, "6.12.2", "");
        let recorded = record(&list, &nothing_left, &["usual"]).unwrap();
        let off = constants_that_are_off(&review(&recorded, "6.12.2", ""));
        assert_eq!(off, ["UKL_REVIEWED_FAST_REPLY"]);

        let refusal = record(&list, &nothing_left, &["sned"]).err().unwrap();
        assert_eq!(refusal.to_string(), "no function `sned` awaits review in Linux 6.12.2");
    }

    #[test]
    fn a_bad_list_is_refused_with_its_line() {
        let cases = [
            ("a.c f", "line 1: a function comes before any [shortcut]"),
            ("\n[fast repyl]", "line 2: [fast repyl] is not one of: bypass, "),
            ("[bypass]\na.c", "line 2: `a.c` is not FILE FUNCTION"),
            ("[bypass]\na.c f 12ab", "line 2: `12ab` has no `=HASH`"),
            ("[bypass]\na.c f", "it has no function under [direct file calls]"),
        ];
        for (text, expected) in cases {
            let message = format!("{:#}", ReviewedList::parse(text.into()).err().unwrap());
            assert!(message.starts_with(expected), "{message}");
        }
    }

    #[test]
    fn our_kernel_code_tests_each_constant() {
        let files = assets::under("kernel/src/").map(|(_, text)| String::from_utf8_lossy(text));
        let code: String = files.collect();
        for shortcut in SHORTCUTS {
            assert!(code.contains(&constant(shortcut)), "{shortcut}");
        }
    }

    #[test]
    fn each_function_of_our_own_list_has_been_found_in_some_release() {
        let (_, text) = assets::under(REVIEWED_LIST).next().unwrap();
        let list = ReviewedList::parse(String::from_utf8(text.to_vec()).unwrap()).unwrap();
        for Entry { function, hashes, .. } in list.entries {
            assert!(hashes.iter().any(|hash| hash != ABSENT), "{function}");
        }
    }
}
