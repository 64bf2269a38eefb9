//! Splits the input into YAML or JSON documents, and keeps the text of each.

use serde_json::Value;

use super::{validation, yaml};
use crate::{error::Error, model::json::Json, text::sanitize};

const BYTE_ORDER_MARK: &str = "\u{feff}";
const SEPARATOR: &str = "---";

/// YAML aliases may expand the input to this many times its size, plus `EXTRA_EXPANSION` bytes.
const EXPANSION_FACTOR: usize = 4;
const EXTRA_EXPANSION: usize = 16 << 20;

/// The parsed input, with what is needed to print it back in the same form.
pub struct ManifestStream<'a> {
    /// The byte order mark, or an empty string.
    pub bom: &'a str,
    pub documents: Vec<Document<'a>>,
    pub is_json: bool,
    uses_crlf: bool,
}

/// One YAML document or top-level JSON value.
pub struct Document<'a> {
    /// The text from its `---` up to the next one.
    pub text: &'a str,
    /// The content, which is `Null` for an empty document.
    pub value: Value,
}

/// Parses and validates manifests. An error names the document and the line.
pub fn read(input: &[u8]) -> Result<ManifestStream<'_>, Error> {
    let text = decode_utf8(input)?;
    let bom = if text.starts_with(BYTE_ORDER_MARK) {
        BYTE_ORDER_MARK
    } else {
        ""
    };
    let text = &text[bom.len()..];

    let json_documents = read_if_json(text)?;
    let is_json = json_documents.is_some();
    let documents = match json_documents {
        Some(documents) => documents,
        None => read_yaml(text)?,
    };
    let uses_crlf = text
        .split_once('\n')
        .is_some_and(|(first_line, _)| first_line.ends_with('\r'));
    Ok(ManifestStream {
        bom,
        documents,
        is_json,
        uses_crlf,
    })
}

impl ManifestStream<'_> {
    /// Prints a new or changed document in the stream's format. The comments at the top of
    /// `original_text` are kept.
    pub fn render(&self, value: &Value, original_text: Option<&str>) -> String {
        let text = if self.is_json {
            format!("{value:#}\n")
        } else {
            let comments = leading_comments(original_text.unwrap_or_default());
            format!("{SEPARATOR}\n{comments}{}", yaml::write(value))
        };
        text.replace('\n', self.newline())
    }

    /// The line ending that the input uses.
    pub fn newline(&self) -> &'static str {
        if self.uses_crlf { "\r\n" } else { "\n" }
    }
}

/// Returns the objects of one document, with `List`s flattened.
pub fn objects_in(value: &Value) -> Vec<&Value> {
    match value["items"].as_array() {
        Some(items) if value.kind().ends_with("List") => {
            items.iter().flat_map(objects_in).collect()
        }
        _ if value.is_null() => Vec::new(),
        _ => vec![value],
    }
}

/// Whether the line starts a YAML document.
pub fn is_separator(line: &str) -> bool {
    line.strip_prefix(SEPARATOR)
        .is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

/// The text of one YAML document, before it is parsed.
struct RawDocument<'a> {
    text: &'a str,
    /// The line of the input on which it starts, counted from 1.
    first_line: usize,
}

/// What is wrong with a YAML document.
struct DocumentError {
    /// The line within the document, counted from 0.
    line: usize,
    reason: String,
}

fn decode_utf8(input: &[u8]) -> Result<&str, Error> {
    std::str::from_utf8(input).map_err(|error| {
        let valid = &input[..error.valid_up_to()];
        let line = 1 + valid.iter().filter(|byte| **byte == b'\n').count();
        Error::Local(format!(
            "line {line} is not UTF-8: save the manifests as UTF-8"
        ))
    })
}

/// Returns `None` if the text is to be read as YAML.
fn read_if_json(text: &str) -> Result<Option<Vec<Document<'_>>>, Error> {
    let Some(after_brace) = text.trim_start().strip_prefix('{') else {
        return Ok(None);
    };
    if text.lines().any(is_separator) {
        return Ok(None);
    }
    match read_json(text) {
        Ok(documents) => Ok(Some(documents)),
        Err(error) if after_brace.trim_start().starts_with('"') => Err(error),
        // YAML's flow style starts with a brace too, but need not quote its keys.
        Err(_) => Ok(None),
    }
}

fn read_json(text: &str) -> Result<Vec<Document<'_>>, Error> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut documents = Vec::new();
    let mut start = 0;
    while let Some(parsed) = values.next() {
        let number = documents.len() + 1;
        let value = parsed.map_err(|error| malformed(number, error.line(), &error.to_string()))?;
        validate(&value).map_err(|reason| malformed(number, line_at(text, start), &reason))?;

        // The white space after a value belongs to its document.
        let rest = text[values.byte_offset()..].trim_start();
        let end = text.len() - rest.len();
        documents.push(Document {
            text: &text[start..end],
            value,
        });
        start = end;
    }
    Ok(documents)
}

fn read_yaml(text: &str) -> Result<Vec<Document<'_>>, Error> {
    check_line_endings(text)?;
    let mut size_budget = EXPANSION_FACTOR * text.len() + EXTRA_EXPANSION;
    let mut documents = Vec::new();
    let mut number = 0;
    for RawDocument { text, first_line } in split_yaml(text) {
        let content_line = text.lines().position(has_content);
        // Comments above the first separator do not count as a document.
        if content_line.is_some() || text.starts_with(SEPARATOR) {
            number += 1;
        }
        let value = match content_line {
            Some(line) => parse_yaml_document(text, line, &mut size_budget)
                .map_err(|error| malformed(number, first_line + error.line, &error.reason))?,
            None => Value::Null,
        };
        documents.push(Document { text, value });
    }
    Ok(documents)
}

/// Refuses a lone CR as a line ending, since kubectl does not split documents there either.
fn check_line_endings(text: &str) -> Result<(), Error> {
    let lone_cr = if text.contains('\n') {
        text.find("\r---")
    } else {
        text.find('\r')
    };
    let Some(offset) = lone_cr else {
        return Ok(());
    };
    let line = line_at(text, offset);
    Err(Error::Local(format!(
        "line {line} ends in a lone CR: save the manifests with LF or CRLF"
    )))
}

/// A document starts at its separator, or at the directives above that.
fn split_yaml(text: &str) -> Vec<RawDocument<'_>> {
    let mut documents = Vec::new();
    let mut start = 0;
    let mut first_line = 1;
    let mut offset = 0;
    let mut follows_directive = false;
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let is_directive = line.starts_with("%YAML") || line.starts_with("%TAG");
        if (is_directive || is_separator(line)) && !follows_directive && offset > 0 {
            documents.push(RawDocument {
                text: &text[start..offset],
                first_line,
            });
            start = offset;
            first_line = index + 1;
        }
        offset += line.len();
        follows_directive = is_directive;
    }
    documents.push(RawDocument {
        text: &text[start..],
        first_line,
    });
    documents
}

/// Parses one document, and takes its expanded size out of `size_budget`. An error that has no line
/// of its own is reported at `content_line`.
fn parse_yaml_document(
    text: &str,
    content_line: usize,
    size_budget: &mut usize,
) -> Result<Value, DocumentError> {
    let value = yaml::parse(text).map_err(|error| {
        let line = match error.location() {
            Some(location) => (location.line() as usize).saturating_sub(1),
            None => content_line,
        };
        nbsp_error(text).unwrap_or_else(|| DocumentError {
            line,
            reason: error.to_string(),
        })
    })?;

    let at_content_line = |reason: String| DocumentError {
        line: content_line,
        reason,
    };
    *size_budget = size_budget
        .checked_sub(expanded_size(&value))
        .ok_or_else(|| at_content_line("its aliases expand too far".into()))?;
    if let Some(error) = nbsp_error(text)
        && validation::is_garbled_by_nbsp(&value)
    {
        return Err(error);
    }
    validate(&value).map_err(at_content_line)?;
    Ok(value)
}

fn nbsp_error(text: &str) -> Option<DocumentError> {
    let line = text.lines().position(validation::has_misplaced_nbsp)?;
    let reason = "it has a non-breaking space (U+00A0), which is no space to YAML".into();
    Some(DocumentError { line, reason })
}

fn validate(document: &Value) -> Result<(), String> {
    validation::check_document(document, &objects_in(document))
}

/// Whether the line has more than a separator, white space and a comment.
fn has_content(line: &str) -> bool {
    let line = if is_separator(line) {
        &line[SEPARATOR.len()..]
    } else {
        line
    };
    let before_comment = line.split('#').next().unwrap_or_default();
    !before_comment.trim().is_empty()
}

/// Returns the comment lines above a document's content, including one after its separator.
fn leading_comments(text: &str) -> String {
    let mut comments = String::new();
    for line in text.lines() {
        let line = if is_separator(line) {
            line[SEPARATOR.len()..].trim()
        } else {
            line
        };
        if line.trim_start().starts_with('#') {
            comments += line;
            comments.push('\n');
        } else if !line.trim().is_empty() {
            break;
        }
    }
    comments
}

/// Estimates the size of a value in bytes.
fn expanded_size(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(expanded_size).sum(),
        Value::Object(members) => members
            .iter()
            .map(|(key, member)| key.len() + expanded_size(member))
            .sum(),
        _ => 0,
    }
}

/// Returns the line of a byte offset, counted from 1.
fn line_at(text: &str, offset: usize) -> usize {
    1 + text[..offset].matches('\n').count()
}

fn malformed(document: usize, line: usize, reason: &str) -> Error {
    // The parser's own position counts from the start of the document, and would mislead.
    let reason = sanitize(reason.split(" at line ").next().unwrap_or(reason));
    Error::Local(format!(
        "document {document}, line {line}: {reason}. Mend the manifests there"
    ))
}
