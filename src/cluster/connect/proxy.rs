//! Chooses the proxy by the rules of Go's standard library, which are kubectl's.
//!
//! kube's rules differ: a domain in `NO_PROXY` does not cover its subdomains, an empty item is an
//! error, a proxy needs a scheme, and `HTTP_PROXY` and a SOCKS login are ignored.

use std::net::IpAddr;

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use crate::error::Error;

/// An HTTP, HTTPS or SOCKS5 proxy, with its login.
#[derive(Clone)]
pub struct Proxy(Intercept);

impl Proxy {
    /// Fails if the URL's scheme is not supported.
    pub fn new(url: &Uri) -> Result<Self, Error> {
        // hyper parses a proxy's URL only inside a matcher, so this one matches every server.
        let matcher = Matcher::builder().all(url.to_string()).build();
        let any_server = Uri::from_static("https://anywhere");
        if let Some(proxy) = matcher.intercept(&any_server)
            && let Some("http" | "https" | "socks5" | "socks5h") = proxy.uri().scheme_str()
        {
            return Ok(Self(proxy));
        }
        Err(Error::Cluster(format!(
            "proxy {} has the scheme {}: use http, https or socks5",
            url.host().unwrap_or_default(),
            url.scheme_str().unwrap_or_default()
        )))
    }

    /// The URL without the login, so it is safe to show.
    pub fn address(&self) -> &Uri {
        self.0.uri()
    }

    pub fn is_socks(&self) -> bool {
        matches!(self.address().scheme_str(), Some("socks5" | "socks5h"))
    }

    /// The user name and password for a SOCKS proxy.
    pub fn socks_login(&self) -> Option<(&str, &str)> {
        self.0.raw_auth()
    }

    /// The `Proxy-Authorization` header for an HTTP proxy.
    pub fn http_login(&self) -> Option<HeaderValue> {
        self.0.basic_auth().cloned()
    }

    /// Whether the proxy reads and forwards each request, as it does for plain HTTP. Otherwise the
    /// requests go through a tunnel.
    pub fn forwards_requests_to(&self, server: &Uri) -> bool {
        !self.is_socks() && is_plain_http(server)
    }

    /// The `Proxy-Authorization` header that each request needs. Inside a tunnel there is none,
    /// because the API server would receive it.
    pub fn login_for_requests(&self, server: &Uri) -> Option<HeaderValue> {
        if self.forwards_requests_to(server) {
            self.http_login()
        } else {
            None
        }
    }
}

/// The proxy that the environment names for `server`, if any. `variable` reads the environment.
pub fn from_variables(
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, Error> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_ascii_lowercase()));
    let name = if is_plain_http(server) {
        "HTTP_PROXY"
    } else {
        "HTTPS_PROXY"
    };
    let Some(proxy) = either_case(name) else {
        return Ok(None);
    };
    let no_proxy = either_case("NO_PROXY").unwrap_or_default();
    if is_exempt(server, &no_proxy) {
        return Ok(None);
    }
    let url = if proxy.contains("://") {
        proxy
    } else {
        format!("http://{proxy}")
    };
    match url.parse() {
        Ok(url) => Ok(Some(url)),
        // The value may hold a password, so it is not shown.
        Err(_) => Err(Error::Cluster(format!(
            "the proxy in {name} is no URL: use one such as http://proxy:3128"
        ))),
    }
}

/// Whether `server` is reached directly: it is a loopback host, or `no_proxy` covers it.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = without_brackets(server.host().unwrap_or_default()).to_ascii_lowercase();
    let is_loopback = host
        .parse::<IpAddr>()
        .is_ok_and(|address| address.is_loopback());
    if is_loopback || host == "localhost" {
        return true;
    }
    let default_port = if is_plain_http(server) { 80 } else { 443 };
    let port_suffix = format!(":{}", server.port_u16().unwrap_or(default_port));
    no_proxy.split(',').any(|item| {
        let item = item.trim().to_ascii_lowercase();
        // An item with another port keeps it, and then matches no host.
        let pattern = item.strip_suffix(&port_suffix).unwrap_or(&item);
        pattern_covers(without_brackets(pattern), &host, server)
    })
}

fn pattern_covers(pattern: &str, host: &str, server: &Uri) -> bool {
    if pattern.is_empty() {
        return false;
    }
    if pattern == "*" {
        return true;
    }
    // `.example.com` and `*.example.com` cover the subdomains, but not the domain itself.
    let suffix = pattern.strip_prefix('*').unwrap_or(pattern);
    if suffix.starts_with('.') {
        return host.ends_with(suffix);
    }
    // hyper's matcher handles domains, addresses and networks as Go does.
    let matcher = Matcher::builder().all("http://proxy").no(pattern).build();
    matcher.intercept(server).is_none()
}

/// A URL puts an IPv6 address in brackets.
fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

fn is_plain_http(server: &Uri) -> bool {
    server.scheme_str() == Some("http")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, exempt) in [
            ("https://api.example.com", "example.com", true),
            ("https://api.example.com", ",other, .EXAMPLE.com,", true),
            ("https://api.example.com", "*.example.com", true),
            ("https://example.com", ".example.com", false),
            ("https://badexample.com", "example.com", false),
            ("https://api.example.com:6443", "api.example.com:6443", true),
            ("https://api.example.com:6443", "api.example.com:443", false),
            ("https://192.0.2.7:6443", "192.0.2.0/24", true),
            ("https://192.0.2.7:6443", "192.0.2.7:6443", true),
            ("https://192.0.2.7", "192.0.2.8,", false),
            ("https://192.0.2.7", "*", true),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("https://[2001:db8::1]", "2001:db8::/32", true),
            ("https://127.0.0.2", "", true),
            ("https://[::1]", "", true),
        ] {
            assert_eq!(
                is_exempt(&server.parse().unwrap(), no_proxy),
                exempt,
                "{server} with {no_proxy}"
            );
        }
    }
}
