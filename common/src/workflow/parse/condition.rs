//! Reads the `if` key: values, `==`, `!=`, `not`, `and`, `or` and parentheses.

use super::document::Value;
use super::error::Fault;
use super::params::Scope;
use crate::workflow::limits::MAX_CONDITION_NESTING;
use crate::workflow::model::{Condition, Test};
use crate::workflow::placeholders;

const EXAMPLE: &str = "such as \"params.qc and s.type == tumor\"";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Token<'a> {
    /// An operator or a parenthesis, in its one usual spelling.
    Sign(&'static str),
    Word(&'a str),
    Quoted(&'a str),
}

/// Longer signs come first.
const SIGNS: [(&str, &str); 7] =
    [("==", "=="), ("!=", "!="), ("&&", "and"), ("||", "or"), ("!", "not"), ("(", "("), (")", ")")];

/// Returns the length of the word that the text starts with. Spaces inside `{{ … }}` do not end it.
fn word_length(text: &str) -> usize {
    let mut length = 0;
    while let Some(next) = text[length..].chars().next() {
        let rest = &text[length..];
        match rest.find("}}").filter(|_| rest.starts_with("{{")) {
            Some(end) => length += end + 2,
            None if next.is_whitespace() || "=!&|()<>'\"".contains(next) => break,
            None => length += next.len_utf8(),
        }
    }
    length
}

fn tokens(mut text: &str) -> Result<Vec<Token<'_>>, String> {
    let mut tokens = Vec::new();
    while let Some(first) = text.trim_start().chars().next() {
        text = text.trim_start();
        let (token, length) = if let Some((written, sign)) = SIGNS.iter().find(|it| text.starts_with(it.0)) {
            (Token::Sign(sign), written.len())
        } else if first == '"' || first == '\'' {
            let (inside, _) = text[1..].split_once(first).ok_or("a quote is never closed. Close it")?;
            (Token::Quoted(inside), inside.len() + 2)
        } else {
            let word = &text[..word_length(text)];
            if word.is_empty() {
                return Err(format!("`{first}` means nothing here. The operators are ==, !=, not, and, or"));
            }
            let sign = ["not", "and", "or"].into_iter().find(|sign| sign.eq_ignore_ascii_case(word));
            (sign.map_or(Token::Word(word), Token::Sign), word.len())
        };
        tokens.push(token);
        text = &text[length..];
    }
    Ok(tokens)
}

/// One side of a comparison.
struct Operand<'a> {
    written: &'a str,
    text: String,
    /// It comes from a param or an item.
    is_variable: bool,
    /// It is text without quotes, and looks like a shell variable or like a misspelt param or column.
    is_like_a_name: bool,
    /// The meaning of a bare `true` or `false`.
    flag: Option<bool>,
}

struct Parser<'a> {
    scope: Scope<'a>,
    rest: &'a [Token<'a>],
}

fn negated_if(is_negated: bool, test: Test) -> Test {
    if is_negated { Test::Not(Box::new(test)) } else { test }
}

impl<'a> Parser<'a> {
    /// Moves past this sign and returns true, if it comes next.
    fn take(&mut self, sign: &'static str) -> bool {
        let is_next = self.rest.first() == Some(&Token::Sign(sign));
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn any(&mut self, depth: usize) -> Result<Test, String> {
        let mut tests = vec![self.all(depth)?];
        while self.take("or") {
            tests.push(self.all(depth)?);
        }
        Ok(if tests.len() == 1 { tests.remove(0) } else { Test::Any(tests) })
    }

    fn all(&mut self, depth: usize) -> Result<Test, String> {
        let mut tests = vec![self.single(depth)?];
        while self.take("and") {
            tests.push(self.single(depth)?);
        }
        Ok(if tests.len() == 1 { tests.remove(0) } else { Test::All(tests) })
    }

    fn single(&mut self, depth: usize) -> Result<Test, String> {
        let mut is_negated = false;
        while self.take("not") {
            is_negated = !is_negated;
        }
        if !self.take("(") {
            return Ok(negated_if(is_negated, self.comparison()?));
        }
        if depth == MAX_CONDITION_NESTING {
            return Err(format!("parentheses may be {MAX_CONDITION_NESTING} deep. Simplify the condition"));
        }
        let test = self.any(depth + 1)?;
        if self.take(")") {
            Ok(negated_if(is_negated, test))
        } else {
            Err("a `(` is never closed. Close it".into())
        }
    }

    fn comparison(&mut self) -> Result<Test, String> {
        let left = self.operand()?;
        let is_unequal = self.take("!=");
        if !is_unequal && !self.take("==") {
            let is_constant = ["true", "false", "yes", "no", "on", "off", "0", "1"]
                .iter()
                .any(|word| word.eq_ignore_ascii_case(left.written));
            return if left.is_variable || is_constant {
                Ok(Test::IsTrue(left.text))
            } else {
                Err(self.unknown(&left))
            };
        }
        let right = self.operand()?;
        if !left.is_variable && !right.is_variable {
            return Err(self.unknown(&left));
        }
        if let Some(misspelt) = [&left, &right].into_iter().find(|it| it.is_like_a_name) {
            return Err(
                format!("{}. Put it in quotes if it is text", self.unknown(misspelt)).replace("?. ", "? ")
            );
        }
        let test = match (left.flag, right.flag) {
            (_, Some(flag)) => negated_if(!flag, Test::IsTrue(left.text)),
            (Some(flag), _) => negated_if(!flag, Test::IsTrue(right.text)),
            (None, None) => Test::Equal(left.text, right.text),
        };
        Ok(negated_if(is_unequal, test))
    }

    fn operand(&mut self) -> Result<Operand<'a>, String> {
        let (written, is_bare) = match self.rest.first() {
            Some(Token::Word(word)) => (*word, true),
            Some(Token::Quoted(text)) => (*text, false),
            Some(Token::Sign(sign)) => {
                return Err(format!("a value is missing before `{sign}`. Write a condition {EXAMPLE}"));
            }
            None => return Err(format!("a value is missing at the end. Write a condition {EXAMPLE}")),
        };
        self.rest = &self.rest[1..];
        let is_name = is_bare && !written.contains('{') && self.scope.is_meant_as_name(written);
        let text = if is_name {
            self.scope.value_of(written)?.into_owned()
        } else {
            self.scope.fill_text(written)?
        };
        if is_bare && text == written && written.contains("{{") {
            return Err(
                "braces take one name. Write the operators outside them, or leave the braces out".into()
            );
        }
        if placeholders::names(&text).any(|(_, name)| name.starts_with("tune.")) {
            return Err("it cannot depend on a `tune` value. Use a param or an item".into());
        }
        let flag = written.to_lowercase().parse().ok().filter(|_| is_bare);
        let is_variable = is_name || text != written;
        let is_like_a_name = is_bare && !is_variable && self.scope.is_almost_a_name(written);
        Ok(Operand { written, is_variable, is_like_a_name, text, flag })
    }

    /// Words the error for a test that has no param or item in it, which is most likely a misspelt name.
    fn unknown(&self, operand: &Operand) -> String {
        let written = operand.written;
        let name = written.rsplit(['$', '.']).next().unwrap_or(written);
        let advice = match self.scope.params.nearest(name.strip_prefix("param_").unwrap_or(name)) {
            Some(param) => format!("Did you mean `params.{param}`?"),
            None => format!("Write a condition {EXAMPLE}"),
        };
        format!("`{written}` is neither a param nor an item of this task. {advice}")
    }
}

pub(super) fn read(scope: Scope<'_>, value: Value<'_>) -> Result<Condition, Fault> {
    let written = value.text(&format!("a condition in quotes, {EXAMPLE}"))?.trim();
    let tokens = tokens(written).map_err(|cause| value.fault(cause))?;
    let mut parser = Parser { scope, rest: &tokens };
    let test = parser.any(0).map_err(|cause| value.fault(cause))?;
    match parser.rest.first() {
        None => Ok(Condition { written: written.into(), test }),
        Some(Token::Sign(extra) | Token::Word(extra) | Token::Quoted(extra)) => Err(value.fault(format!(
            "`{extra}` is not expected here. Join tests with `and` or `or`, and put text with spaces in quotes"
        ))),
    }
}
