//! How long the long stages are, in lines of their logs. That is alike on a slow host and a fast one.

/// The beginning of a stage's title, and its lines in a first build.
const LINES: [(&str, u64); 7] = [
    ("Building Linux", 1800),
    ("Building the debug kernel", 1900),
    ("Building glibc", 2700),
    ("Building memcached", 700),
    ("Building redis", 600),
    ("Building valkey", 900),
    ("Installing ", 1300),
];

pub fn lines_of(title: &str) -> Option<u64> {
    LINES.into_iter().find(|(start, _)| title.starts_with(start)).map(|(_, lines)| lines)
}
