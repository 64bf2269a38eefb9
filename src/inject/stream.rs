//! A stream of YAML or JSON documents, each with its own text.

use serde_json::Value;

use super::yaml;
use crate::{
    Error,
    model::json::{Json, pod},
    text::sanitize,
    verdict::hooks,
};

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
        let line = 1 + input[..error.valid_up_to()]
            .iter()
            .filter(|byte| **byte == b'\n')
            .count();
        Error::Local(format!(
            "line {line} is not UTF-8: save the manifests as UTF-8"
        ))
    })?;
    let (bom, text) = text.split_at(if text.starts_with('\u{feff}') {
        '\u{feff}'.len_utf8()
    } else {
        0
    });
    let looks_like_json = text.trim_start().starts_with('{') && !text.lines().any(is_separator);
    let (documents, json) = match looks_like_json.then(|| json_documents(text)) {
        Some(Ok(documents)) => (documents, true),
        // YAML's flow style starts with a brace too.
        Some(Err(error)) if text.trim_start()[1..].trim_start().starts_with('"') => {
            return Err(error);
        }
        _ => (yaml_documents(text)?, false),
    };
    let crlf = text
        .split_once('\n')
        .is_some_and(|(first, _)| first.ends_with('\r'));
    Ok(Stream {
        bom,
        documents,
        json,
        crlf,
    })
}

impl Stream<'_> {
    /// A document that is new or has changed. The comments at the top of `before` stay.
    pub fn render(&self, value: &Value, before: Option<&str>) -> String {
        let text = if self.json {
            format!("{value:#}\n")
        } else {
            let lines = before.unwrap_or_default().lines().map(|line| {
                if is_separator(line) {
                    line[3..].trim()
                } else {
                    line
                }
            });
            let top = lines
                .take_while(|line| line.trim().is_empty() || line.trim_start().starts_with('#'));
            let comments: String = top
                .filter(|line| !line.trim().is_empty())
                .map(|line| format!("{line}\n"))
                .collect();
            format!("---\n{comments}{}", yaml::write(value))
        };
        if self.crlf {
            text.replace('\n', "\r\n")
        } else {
            text
        }
    }
}

/// The objects of one document, with its `List`s opened up.
pub fn objects_in(value: &Value) -> Vec<&Value> {
    match value["items"].as_array() {
        Some(items) if value.kind().ends_with("List") => {
            items.iter().flat_map(objects_in).collect()
        }
        _ => Vec::from_iter((!value.is_null()).then_some(value)),
    }
}

pub fn is_separator(line: &str) -> bool {
    line.strip_prefix("---")
        .is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

fn yaml_documents(text: &str) -> Result<Vec<Document<'_>>, Error> {
    // kubectl does not split documents at such lines either.
    let lone_cr = if text.contains('\n') {
        text.find("\r---")
    } else {
        text.find('\r')
    };
    if let Some(at) = lone_cr {
        let line = 1 + text[..at].matches('\n').count();
        return Err(Error::Local(format!(
            "line {line} ends in a lone CR: save the manifests with LF or CRLF"
        )));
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
            documents.push(Document {
                text,
                value: Value::Null,
            });
            continue;
        };
        number += 1;
        // Text that is copied from a web page has these where YAML needs spaces.
        let blame_no_break = |at: usize| {
            malformed(
                number,
                line + at,
                "it has a non-breaking space (U+00A0), which is no space to YAML",
            )
        };
        let value = yaml::parse(text).map_err(|error| {
            if let Some(at) = text.lines().position(has_misplaced_no_break) {
                return blame_no_break(at);
            }
            let within = error.location().map_or(first, |location| {
                (location.line() as usize).saturating_sub(1)
            });
            malformed(number, line + within, &error.to_string())
        })?;
        room = room
            .checked_sub(weight(&value))
            .ok_or_else(|| malformed(number, line + first, "its aliases expand too far"))?;
        if let Some(at) = text
            .lines()
            .position(has_misplaced_no_break)
            .filter(|_| is_garbled(&value))
        {
            return Err(blame_no_break(at));
        }
        check(&value).map_err(|why| malformed(number, line + first, &why))?;
        documents.push(Document { text, value });
    }
    Ok(documents)
}

fn json_documents(text: &str) -> Result<Vec<Document<'_>>, Error> {
    let (mut values, mut documents, mut start) = (
        serde_json::Deserializer::from_str(text).into_iter(),
        Vec::new(),
        0,
    );
    while let Some(value) = values.next() {
        let number = documents.len() + 1;
        let value: Value =
            value.map_err(|error| malformed(number, error.line(), &error.to_string()))?;
        let end = text.len() - text[values.byte_offset()..].trim_start().len();
        check(&value)
            .map_err(|why| malformed(number, 1 + text[..start].matches('\n').count(), &why))?;
        documents.push(Document {
            text: &text[start..end],
            value,
        });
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
    for target in objects_in(value)
        .into_iter()
        .filter(|it| hooks::target_kind(it).is_some())
    {
        let wrong = |error| {
            format!(
                "{} {} has a malformed entry: {error}",
                target.kind(),
                target.name()
            )
        };
        check_ports(target)?;
        hooks::parse_entries(target).map_err(wrong)?;
    }
    objects_in(value).into_iter().try_for_each(check_ports)
}

/// The API server refuses a port in quotes, and the webhook's port would not be found.
fn check_ports(object: &Value) -> Result<(), String> {
    let spec = &object["spec"];
    let clients = object["webhooks"]
        .items()
        .iter()
        .chain([&spec["conversion"]["webhook"]])
        .map(|it| &it["clientConfig"]);
    let mut ports = Vec::new();
    if hooks::target_kind(object).is_some() {
        ports.extend(
            clients
                .chain([spec])
                .map(|client| &client["service"]["port"]),
        );
    } else if object.kind() == "Service" {
        ports.extend(
            spec["ports"]
                .items()
                .iter()
                .flat_map(|port| [&port["port"], &port["targetPort"]]),
        );
    } else if let Some(template) = pod::template(object) {
        let declared =
            pod::containers(&template["spec"]).flat_map(|container| container["ports"].items());
        ports.extend(declared.map(|port| &port["containerPort"]));
    }
    match ports
        .into_iter()
        .find_map(|port| port.as_str()?.parse::<u16>().ok())
    {
        Some(port) => Err(format!(
            "{} {} has port {port} in quotes, and needs a number",
            object.kind(),
            object.name()
        )),
        None => Ok(()),
    }
}

/// In the indentation, or where a key or an item ends.
fn has_misplaced_no_break(line: &str) -> bool {
    line.trim_start_matches([' ', '-']).starts_with('\u{a0}')
        || line.contains(":\u{a0}")
        || line.contains(": \u{a0}")
}

/// Such a space often leaves YAML that parses, with the wrong keys. Inside a longer text it is only text.
fn is_garbled(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            let first_word = text.split([' ', '\n']).next().unwrap_or_default();
            !text.contains('\n') && has_misplaced_no_break(first_word)
        }
        Value::Array(items) => items.iter().any(is_garbled),
        Value::Object(members) => members
            .iter()
            .any(|(key, member)| key.contains('\u{a0}') || is_garbled(member)),
        _ => false,
    }
}

fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| key.len() + weight(value))
            .sum(),
        _ => 0,
    }
}

fn malformed(document: usize, line: usize, why: &str) -> Error {
    // The parser's own position counts from the document's start.
    let why = sanitize(why.split(" at line ").next().unwrap_or(why));
    Error::Local(format!(
        "document {document}, line {line}: {why}. Mend the manifests there"
    ))
}
