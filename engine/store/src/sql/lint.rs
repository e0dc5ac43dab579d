//! Finds the ways in which a query treats a time as what SQLite takes it for, which is text. SQLite says nothing of them.

const ARITHMETIC: &str =
    "arithmetic on a time uses only its year; write seconds(time) - seconds(lag(time) OVER ...), or ago('1h')";
/// Functions that give a time, and those that do if they are given one.
const MAKERS: [&str; 4] = ["now", "ago", "bucket", "instant"];
const PICKERS: [&str; 7] = ["min", "max", "lag", "lead", "first_value", "last_value", "nth_value"];

/// Words, quoted text and single signs, without comments.
fn tokens(mut sql: &str) -> Vec<&str> {
    let (mut tokens, is_word) = (Vec::new(), |c: char| c.is_alphanumeric() || c == '_');
    while let Some(first) = sql.chars().next() {
        let through = |from: usize, end: &str| sql[from..].find(end).map_or(sql.len(), |at| from + at + end.len());
        let (length, kept) = match first {
            '\'' | '"' | '`' => (through(1, &sql[..1]), true),
            _ if sql.starts_with("--") => (through(2, "\n"), false),
            _ if sql.starts_with("/*") => (through(2, "*/"), false),
            _ if is_word(first) => (sql.find(|c| !is_word(c)).unwrap_or(sql.len()), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        tokens.extend(kept.then(|| &sql[..length]));
        sql = &sql[length..];
    }
    tokens
}

fn is(token: &str, words: &[&str]) -> bool {
    words.iter().any(|word| token.trim_matches('"').eq_ignore_ascii_case(word))
}

/// The number of tokens in the time that these start with.
fn time_at(tokens: &[&str]) -> Option<usize> {
    let closing = || {
        let mut depth = 0;
        let closes = |token: &&str| {
            depth += i32::from(*token == "(") - i32::from(*token == ")");
            depth == 0
        };
        tokens[1..].iter().position(closes).map(|at| at + 2)
    };
    match tokens {
        [_, ".", name, ..] => is(name, &["time"]).then_some(3),
        [name, "(", ..] if is(name, &MAKERS) => closing(),
        [name, "(", rest @ ..] => time_at(rest).filter(|_| is(name, &PICKERS)).and_then(|_| closing()),
        [name, ..] => is(name, &["time"]).then_some(1),
        [] => None,
    }
}

pub(super) fn warnings(sql: &str) -> Vec<String> {
    let (tokens, mut found) = (tokens(sql), Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        let is_sign = |at: Option<usize>| at.and_then(|at| tokens.get(at)).is_some_and(|it| is(it, &["+", "-", "/"]));
        // A plus sign alone is SQLite's way to keep a condition from an index.
        let follows_sign = is_sign(at.checked_sub(1)) && tokens[at - 1] != "+";
        if time_at(&tokens[at..]).is_some_and(|length| follows_sign || is_sign(Some(at + length))) {
            found.push(ARITHMETIC.into());
        }
        let text = token.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')).unwrap_or_default();
        let is_time = text.as_bytes().get(4) == Some(&b'-') && crate::times::parse(text).is_ok();
        let mut before = tokens[..at].iter().rev().peekable();
        let compared = before.peek().is_some_and(|it| is(it, &["<", ">", "=", "between"]));
        let left = before.find(|it| !is(it, &["<", ">", "=", "!", "between", "not"]));
        if is_time
            && compared
            && !crate::times::is_canonical(text.as_bytes())
            && left.is_some_and(|it| !is(it, &["time"]))
        {
            found.push(format!(
                "{token} is compared as text; to compare it with a computed time, write instant({token})"
            ));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_is_taken_for_text_or_a_year_gets_a_warning() {
        for sql in
            ["max(time) - min(time)", "l.time - lag(l.time) OVER w", "time > NOW() - 3600", "0 - bucket(time, '1m')"]
        {
            assert_eq!(warnings(sql).first().map(String::as_str), Some(ARITHMETIC), "{sql}");
        }
        for sql in ["HAVING max(time) < '2026-12-25 11:10'", "HAVING t BETWEEN '2026-12-25' AND now()"] {
            assert!(warnings(sql)[0].contains("write instant('2026-12-25"), "{sql}");
        }
        let sound = "SELECT seconds(time) - seconds(min(time)), 'time - 1', max(a) - min(a) /* time - 1 */ FROM t \
                     WHERE +time >= '2026-12-25' AND t.time BETWEEN '2026-01-01' AND '2026-02-01' -- time - 1\n\
                     HAVING max(time) < instant('2026-12-25') AND note = 'é'";
        assert_eq!(warnings(sound), [""; 0]);
    }
}
