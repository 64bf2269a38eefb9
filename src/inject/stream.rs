//! A stream of YAML or JSON documents, each with its own text.

use serde_json::Value;

use crate::{Error, diagnose::hooks, objects::Json, text::plain};

pub struct Stream<'a> {
    pub bom: &'a str,
    pub documents: Vec<Document<'a>>,
    pub json: bool,
    pub crlf: bool,
}

pub struct Document<'a> {
    /// Everything from its `---` up to the next one.
    pub text: &'a str,
    /// `Null` for an empty document.
    pub value: Value,
}

pub fn read(input: &[u8]) -> Result<Stream<'_>, Error> {
    let text = std::str::from_utf8(input).map_err(|error| {
        let line = 1 + input[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
        Error::Local(format!("line {line} is not UTF-8: save the manifests as UTF-8"))
    })?;
    let (bom, text) = text.split_at(if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 });
    let looks_like_json = text.trim_start().starts_with('{') && !text.lines().any(is_separator);
    let (documents, json) = match looks_like_json.then(|| json_documents(text)) {
        Some(Ok(documents)) => (documents, true),
        // YAML's flow style starts with a brace too.
        Some(Err(error)) if text.trim_start()[1..].trim_start().starts_with('"') => return Err(error),
        _ => (yaml_documents(text)?, false),
    };
    let crlf = text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
    Ok(Stream { bom, documents, json, crlf })
}

impl Stream<'_> {
    /// A document that is new or has changed. The comments at the top of `before` stay.
    pub fn render(&self, value: &Value, before: Option<&str>) -> String {
        let text = if self.json {
            format!("{value:#}\n")
        } else {
            let lines =
                before.unwrap_or_default().lines().map(|line| if is_separator(line) { line[3..].trim() } else { line });
            let top = lines.take_while(|line| line.trim().is_empty() || line.trim_start().starts_with('#'));
            let comments: String = top.filter(|line| !line.trim().is_empty()).map(|line| format!("{line}\n")).collect();
            format!("---\n{comments}{}", to_yaml(value))
        };
        if self.crlf { text.replace('\n', "\r\n") } else { text }
    }
}

/// The objects of one document, with its `List`s opened up.
pub fn objects_in(value: &Value) -> Vec<&Value> {
    match value["items"].as_array() {
        Some(items) if value.kind().ends_with("List") => items.iter().flat_map(objects_in).collect(),
        _ => Vec::from_iter((!value.is_null()).then_some(value)),
    }
}

pub fn is_separator(line: &str) -> bool {
    line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

/// JSON is YAML too, and stands in for anything that would not read back the same.
fn to_yaml(value: &Value) -> String {
    let options = serde_saphyr::ser_options! { compact_list_indent: true, folded_wrap_chars: 100_000 };
    let yaml = serde_saphyr::to_string_with_options(value, options).ok();
    yaml.filter(|yaml| parse_yaml(yaml).is_ok_and(|again| again == *value)).unwrap_or_else(|| format!("{value:#}\n"))
}

/// As kubectl reads it, which is YAML 1.1: `0644` is octal and `yes` is true.
fn parse_yaml(text: &str) -> Result<Value, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 200_000 },
        budget: serde_saphyr::budget! {
            max_depth: 120,
            max_events: 20_000_000,
            max_nodes: 10_000_000,
            max_buffered_comment_events: 1_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options)
}

fn yaml_documents(text: &str) -> Result<Vec<Document<'_>>, Error> {
    // kubectl does not split documents at such lines either.
    let lone_cr = if text.contains('\n') { text.find("\r---") } else { text.find('\r') };
    if let Some(at) = lone_cr {
        let line = 1 + text[..at].matches('\n').count();
        return Err(Error::Local(format!("line {line} ends in a lone CR: save the manifests with LF or CRLF")));
    }
    let mut starts = vec![(0, 1)];
    let (mut offset, mut after_directive) = (0, false);
    for (number, line) in text.split_inclusive('\n').enumerate() {
        let directive = line.starts_with("%YAML") || line.starts_with("%TAG");
        if (directive || is_separator(line)) && !after_directive && offset > 0 {
            starts.push((offset, number + 1));
        }
        offset += line.len();
        after_directive = directive;
    }
    // Aliases may make the objects larger than their text, but not by much.
    let mut room = 4 * text.len() + (16 << 20);
    let (mut documents, mut number) = (Vec::new(), 0);
    for (index, (start, line)) in starts.iter().enumerate() {
        let text = &text[*start..starts.get(index + 1).map_or(text.len(), |(next, _)| *next)];
        let content = |line: &str| {
            !(if is_separator(line) { &line[3..] } else { line })
                .split('#')
                .next()
                .unwrap_or_default()
                .trim()
                .is_empty()
        };
        let Some(first) = text.lines().position(content) else {
            number += usize::from(text.starts_with("---"));
            documents.push(Document { text, value: Value::Null });
            continue;
        };
        number += 1;
        let value = parse_yaml(text).map_err(|error| {
            let within = error.location().map_or(first, |location| (location.line() as usize).saturating_sub(1));
            malformed(number, line + within, &error.to_string())
        })?;
        room = room
            .checked_sub(weight(&value))
            .ok_or_else(|| malformed(number, line + first, "its aliases expand too far"))?;
        check(&value).map_err(|why| malformed(number, line + first, &why))?;
        documents.push(Document { text, value });
    }
    Ok(documents)
}

fn json_documents(text: &str) -> Result<Vec<Document<'_>>, Error> {
    let (mut values, mut documents, mut start) = (serde_json::Deserializer::from_str(text).into_iter(), Vec::new(), 0);
    while let Some(value) = values.next() {
        let number = documents.len() + 1;
        let value: Value = value.map_err(|error| malformed(number, error.line(), &error.to_string()))?;
        let end = text.len() - text[values.byte_offset()..].trim_start().len();
        check(&value).map_err(|why| malformed(number, 1 + text[..start].matches('\n').count(), &why))?;
        documents.push(Document { text: &text[start..end], value });
        start = end;
    }
    Ok(documents)
}

fn check(value: &Value) -> Result<(), String> {
    let is_object = value["kind"].is_string() && value["apiVersion"].is_string();
    if !is_object && !value.is_null() {
        return Err("it is no Kubernetes object, which needs apiVersion and kind".into());
    }
    // A target that cannot be read would be passed over, and never get a bundle.
    for target in objects_in(value).into_iter().filter(|it| hooks::target_kind(it).is_some()) {
        let wrong = |error| format!("{} {} has a malformed entry: {error}", target.kind(), target.name());
        hooks::parse_entries(target).map_err(wrong)?;
    }
    Ok(())
}

fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => members.iter().map(|(key, value)| key.len() + weight(value)).sum(),
        _ => 0,
    }
}

fn malformed(document: usize, line: usize, why: &str) -> Error {
    // The parser's own position counts from the document's start.
    let why = plain(why.split(" at line ").next().unwrap_or(why));
    Error::Local(format!("document {document}, line {line}: {why}. Mend the manifests there"))
}
