//! A compiler's command line: whether it links, and what the wrappers make of it if so.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::{fs, mem};

use crate::libc::MERGED;

/// With any of these, the compiler does not link an executable.
const NO_LINK: [&str; 8] = ["-c", "-E", "-S", "-M", "-MM", "-r", "-shared", "-fsyntax-only"];

/// Libraries that the final link adds, in the form that the mode needs.
const RUNTIME: [&str; 7] = ["c", "m", "mvec", "resolv", "gcc", "gcc_eh", "ukl_shortcuts"];

/// Linker options that ask for a dynamic executable.
const DYNAMIC: [&str; 5] = ["-Bdynamic", "-pie", "-E", "--export-dynamic", "-export-dynamic"];

/// Linker options that make no sense for a partial link, or would lose what it must keep.
const FINAL_ONLY: [&str; 12] = [
    "--gc-sections",
    "--icf",
    "--relax",
    "--build-id",
    "--eh-frame-hdr",
    "-s",
    "-S",
    "--strip-all",
    "--strip-debug",
    "-Map",
    "--version-script",
    "--dynamic-list",
];

/// A command line that links an executable.
#[derive(Debug, PartialEq)]
pub struct Link {
    pub output: OsString,
    pub args: Vec<OsString>,
}

impl Link {
    /// The link that `words` ask for, without what would make it dynamic.
    pub fn parse(words: &[OsString]) -> Option<Self> {
        let mut link = Self { output: "a.out".into(), args: Vec::new() };
        let mut words = words.iter();
        while let Some(word) = words.next() {
            match word.as_bytes() {
                b"-o" => link.output = words.next()?.clone(),
                [b'-', b'o', output @ ..] => link.output = OsStr::from_bytes(output).into(),
                b"-Xlinker" => {
                    let mut arg = OsString::from("-Wl,");
                    arg.push(words.next()?);
                    link.args.push(arg);
                }
                b"-pie" | b"-static-pie" | b"-rdynamic" => {}
                b"-lgcc_s" => link.args.extend(["-lgcc_eh", "-lgcc"].map(Into::into)),
                // rustc asks for its own lld, which lays a partial link out differently.
                other if other.starts_with(b"-fuse-ld=") || other.ends_with(b"/gcc-ld") => {}
                _ if NO_LINK.iter().any(|flag| word == flag) => return None,
                _ => link.args.extend(without_linker_options(word, &DYNAMIC)),
            }
        }
        let has_input = link.args.iter().any(|arg| arg == "-" || !arg.as_bytes().starts_with(b"-"));
        if has_input { Some(link) } else { None }
    }

    pub fn reads_stdin(&self) -> bool {
        self.args.iter().any(|arg| arg == "-")
    }

    /// The arguments for the static executable.
    pub fn whole(&self) -> Vec<OsString> {
        // With -nodefaultlibs, libraries come in an order that suits only a dynamic link.
        let group = [
            "-static",
            "-no-pie",
            "-Wl,--start-group",
            "-lukl_shortcuts",
            "-lmvec",
            "-lm",
            "-lgcc",
            "-lgcc_eh",
            "-lc",
            "-Wl,--end-group",
        ];
        self.args.iter().cloned().chain(group.map(Into::into)).collect()
    }

    /// The arguments for the object that has everything but the runtime.
    pub fn partial(&self) -> Vec<OsString> {
        let names_runtime = |arg: &OsStr| {
            arg.to_str().and_then(|arg| arg.strip_prefix("-l")).is_some_and(is_runtime)
        };
        let partial_link =
            ["-r", "-nostdlib", "-static", "-no-pie", "-w", "-umain", "-flinker-output=nolto-rel"];
        let mut args = partial_link.map(OsString::from).to_vec();
        for arg in &self.args {
            if arg != "-s" && !names_runtime(arg) {
                args.extend(without_linker_options(arg, &FINAL_ONLY));
            }
        }
        args
    }
}

/// Whether the final link adds the library that `-l` calls `name`.
pub fn is_runtime(name: &str) -> bool {
    RUNTIME.contains(&name) || MERGED.contains(&name)
}

/// Takes `unwanted` out of a `-Wl,` argument. Any other argument passes as it is.
fn without_linker_options(arg: &OsStr, unwanted: &[&str]) -> Option<OsString> {
    let Some(options) = arg.as_bytes().strip_prefix(b"-Wl,") else { return Some(arg.into()) };
    let mut options = options.split(|&byte| byte == b',');
    let mut kept = vec![b"-Wl".as_slice()];
    while let Some(option) = options.next() {
        let name = option.split(|&byte| byte == b'=').next().unwrap_or_default();
        if !unwanted.iter().any(|unwanted| unwanted.as_bytes() == name) {
            kept.push(option);
        } else if matches!(option, b"-Map" | b"--version-script" | b"--dynamic-list") {
            // Its value is the next option.
            options.next();
        }
    }
    if kept.len() > 1 { Some(OsString::from_vec(kept.join(&b','))) } else { None }
}

/// Replaces each `@FILE` with the words in it, which are quoted as GCC reads them.
pub fn expand_response_files(args: &[OsString]) -> Vec<OsString> {
    let mut expanded = Vec::new();
    for arg in args {
        let file = arg.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes);
        match file.and_then(|file| fs::read(file).ok()) {
            Some(text) => expanded.extend(split_words(text)),
            None => expanded.push(arg.clone()),
        }
    }
    expanded
}

fn split_words(text: Vec<u8>) -> Vec<OsString> {
    let mut words = Vec::new();
    let mut word = Vec::new();
    let mut open_quote = None;
    let mut bytes = text.into_iter().chain([b'\n']);
    while let Some(byte) = bytes.next() {
        match (byte, open_quote) {
            (b'\\', _) => word.extend(bytes.next()),
            (b'"' | b'\'', None) => open_quote = Some(byte),
            (_, Some(quote)) if byte == quote => open_quote = None,
            (_, None) if byte.is_ascii_whitespace() => {
                if !word.is_empty() {
                    words.push(OsString::from_vec(mem::take(&mut word)));
                }
            }
            _ => word.push(byte),
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn only_links_are_links() {
        for line in ["-c a.c", "--version", "-E -", "-print-file-name=libc.a", "-r a.o -o b.o"] {
            assert_eq!(Link::parse(&words(line)), None, "{line}");
        }
    }

    #[test]
    fn the_partial_link_keeps_the_application_and_nothing_else() {
        let line =
            "a.o -Wl,-Bdynamic -lfoo -lm -lgcc_s -pie -Wl,--gc-sections,--wrap=f,-Map,m -s -oapp";
        let link = Link::parse(&words(line)).unwrap();
        assert_eq!(link.output, "app");
        assert!(link.partial().ends_with(&words("a.o -lfoo -Wl,--wrap=f")), "{:?}", link.partial());
    }

    #[test]
    fn response_files_keep_their_quoting() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "a\\ b.o 'c \"d.o'\n-lx").unwrap();
        let arg = format!("@{}", file.path().display());
        assert_eq!(expand_response_files(&[arg.into()]), ["a b.o", "c \"d.o", "-lx"]);
    }
}
