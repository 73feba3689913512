//! Finding a function in one of Linux's C files, and hashing it.
//!
//! This relies on Linux's style, which no `#ifdef` can upset: a definition begins in the first
//! column, and so does the brace that ends it.

use ukl_host::Key;

/// The hash of the function `name` in the C file `source`, if it is defined there.
///
/// It covers the parameters and the body of each definition, as there may be one for each side of
/// an `#ifdef`. Comments and the layout of lines have no part in it.
pub fn hash(source: &str, name: &str) -> Option<String> {
    let code = without_comments(source);
    let mentions = code.match_indices(name).map(|(start, _)| start);
    let definitions: Vec<_> =
        mentions.filter_map(|start| definition_at(&code, start, name)).collect();
    if definitions.is_empty() {
        return None;
    }
    let words = definitions.iter().flat_map(|definition| definition.split_whitespace());
    Some(words.fold(Key::default(), Key::with).finish())
}

/// The text from `name`, which is at `start` in `code`, to the end of its function. `None` if this
/// is only a call, a declaration or a part of a longer name.
fn definition_at<'a>(code: &'a str, start: usize, name: &str) -> Option<&'a str> {
    let (before, from_name) = code.split_at(start);
    let line_so_far = before.rsplit('\n').next()?;
    let is_in_first_column = !line_so_far.starts_with([' ', '\t', '#']);
    let begins_word = !line_so_far.ends_with(|last: char| last.is_alphanumeric() || last == '_');
    let has_parameters = from_name[name.len()..].starts_with('(');
    if !(is_in_first_column && begins_word && has_parameters) {
        return None;
    }

    let end_of_head = from_name.find(['{', ';'])?;
    if from_name[end_of_head..].starts_with(';') {
        return None;
    }
    let closing_brace = from_name.find("\n}")?;
    Some(&from_name[..closing_brace])
}

/// `source` with a space in place of each comment.
fn without_comments(source: &str) -> String {
    let mut code = String::new();
    let mut rest = source;
    while let Some(first) = rest.chars().next() {
        if let Some(comment) = rest.strip_prefix("/*") {
            code.push(' ');
            rest = comment.split_once("*/").map_or("", |(_, after)| after);
        } else if rest.starts_with("//") {
            code.push(' ');
            rest = rest.find('\n').map_or("", |end| &rest[end..]);
        } else {
            let is_quote = matches!(first, '"' | '\'');
            let length = if is_quote { literal_length(rest, first) } else { first.len_utf8() };
            code += &rest[..length];
            rest = &rest[length..];
        }
    }
    code
}

/// The length of the literal that `quote` opens at the start of `text`. One that is never closed,
/// as in `#error it's wrong`, ends with its line.
fn literal_length(text: &str, quote: char) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((index, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if character == quote || character == '\n' {
            return index + 1;
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    const POKE: &str = "static int poke(struct sock *sk,\n\t\tint flags)\n\
                        {\n\tif (flags) {\n\t\treturn 1;\n\t}\n\treturn 0;\n}\n";

    /// Everything here names `poke`, and nothing defines it.
    const MENTIONS: &str = "int poke(struct sock *sk, int flags);\n\
                            #define prod(sk) ({ poke(sk, 0); })\n\
                            /*\nint poke(void)\n{\n}\n */\n\
                            int __poke(void)\n{\n\tif (poke(0, 0)) {\n\t}\n}\n\
                            int poke_all(void)\n{\n}\n\
                            EXPORT_SYMBOL(poke);\n";

    fn hash_of_poke(source: &str) -> String {
        hash(source, "poke").unwrap()
    }

    #[test]
    fn the_hash_is_the_same_in_every_release_of_the_tool() {
        assert_eq!(hash_of_poke(POKE), "51d4afae78f515e13752");
    }

    #[test]
    fn only_a_definition_is_found() {
        assert_eq!(hash(MENTIONS, "poke"), None);
        assert_eq!(hash_of_poke(&format!("{MENTIONS}{POKE}{MENTIONS}")), hash_of_poke(POKE));
    }

    #[test]
    fn any_change_to_the_code_changes_the_hash() {
        let changes = [
            ("int flags", "long flags"),
            ("return 1", "return 2"),
            ("\treturn 0;\n", "\treturn 0;\nout:\n\treturn -1;\n"),
            ("\tif", "#ifdef CONFIG_A\n\tprod();\n#endif\n\tif"),
        ];
        for (old, new) in changes {
            assert_ne!(hash_of_poke(&POKE.replace(old, new)), hash_of_poke(POKE), "{new}");
        }
    }

    #[test]
    fn comments_and_layout_do_not() {
        let changes = [
            ("\n\t\tint flags", " int flags"),
            ("static int ", "int\n"),
            ("static int ", "struct sock *"),
            ("return 1;", "return 1; // It's \"set\" {"),
            ("\treturn 0;", "\t/* Not\n} set; */\n\n\treturn 0;"),
        ];
        for (old, new) in changes {
            assert_eq!(hash_of_poke(&POKE.replace(old, new)), hash_of_poke(POKE), "{new}");
        }
    }

    #[test]
    fn a_literal_begins_no_comment() {
        for statement in [r#"say("/*");"#, r#"say("\"//");"#, r#"say('"', "/*");"#] {
            let source = POKE.replace("return 1;", &format!("{statement} return 1; /* */"));
            let changed = source.replace("return 1", "return 2");
            assert_ne!(hash_of_poke(&changed), hash_of_poke(&source), "{statement}");
        }
        let after_lone_quote = format!("#error it's wrong\n{}", POKE.replace("1;", "1; /* a */"));
        assert_eq!(hash_of_poke(&after_lone_quote), hash_of_poke(POKE));
    }

    #[test]
    fn each_side_of_an_ifdef_counts() {
        let both = |other: &str| hash_of_poke(&format!("#ifdef A\n{POKE}#else\n{other}#endif\n"));
        assert_ne!(both(POKE), both(&POKE.replace("return 0", "return 3")));
    }
}
