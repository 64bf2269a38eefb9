//! Which proxy to use, by Go's rules.
//!
//! kube's rules differ: a domain in `NO_PROXY` does not cover its subdomains, an empty item is an error, a proxy needs
//! a scheme, and `HTTP_PROXY` and a SOCKS login are ignored.

use std::net::IpAddr;

use http::{HeaderValue, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use crate::Error;

#[derive(Clone)]
pub struct Proxy(Intercept);

impl Proxy {
    pub fn new(url: &Uri) -> Result<Self, Error> {
        let anywhere = Uri::from_static("https://anywhere");
        match Matcher::builder()
            .all(url.to_string())
            .build()
            .intercept(&anywhere)
        {
            Some(proxy)
                if matches!(
                    proxy.uri().scheme_str(),
                    Some("http" | "https" | "socks5" | "socks5h")
                ) =>
            {
                Ok(Self(proxy))
            }
            _ => Err(Error::Cluster(format!(
                "proxy {} has the scheme {}: use http, https or socks5",
                url.host().unwrap_or_default(),
                url.scheme_str().unwrap_or_default()
            ))),
        }
    }

    pub fn address(&self) -> &Uri {
        self.0.uri()
    }

    pub fn is_socks(&self) -> bool {
        matches!(self.address().scheme_str(), Some("socks5" | "socks5h"))
    }

    pub fn socks_login(&self) -> Option<(&str, &str)> {
        self.0.raw_auth()
    }

    pub fn http_login(&self) -> Option<HeaderValue> {
        self.0.basic_auth().cloned()
    }

    /// Plain HTTP goes to the proxy as it is, and anything else through a tunnel.
    pub fn forwards_requests_to(&self, server: &Uri) -> bool {
        !self.is_socks() && server.scheme_str() == Some("http")
    }

    pub fn login_for_requests(&self, server: &Uri) -> Option<HeaderValue> {
        if self.forwards_requests_to(server) {
            self.http_login()
        } else {
            None
        }
    }
}

pub fn from_variables(
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, Error> {
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_ascii_lowercase()));
    let name = if server.scheme_str() == Some("http") {
        "HTTP_PROXY"
    } else {
        "HTTPS_PROXY"
    };
    let Some(proxy) = either_case(name) else {
        return Ok(None);
    };
    if is_exempt(server, &either_case("NO_PROXY").unwrap_or_default()) {
        return Ok(None);
    }
    let url = if proxy.contains("://") {
        proxy
    } else {
        format!("http://{proxy}")
    };
    // The value may hold a password, so it is not shown.
    let unreadable = |_| {
        Error::Cluster(format!(
            "the proxy in {name} is no URL: use one such as http://proxy:3128"
        ))
    };
    url.parse().map(Some).map_err(unreadable)
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server
        .host()
        .unwrap_or_default()
        .trim_matches(['[', ']'])
        .to_ascii_lowercase();
    if host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
    {
        return true;
    }
    let port = server
        .port_u16()
        .unwrap_or(if server.scheme_str() == Some("http") {
            80
        } else {
            443
        });
    no_proxy
        .split(',')
        .map(|item| item.trim().to_ascii_lowercase())
        .any(|item| {
            let item = item
                .strip_suffix(&format!(":{port}"))
                .unwrap_or(&item)
                .trim_matches(['[', ']']);
            match item.strip_prefix('*').unwrap_or(item) {
                "" => item == "*",
                subdomains if subdomains.starts_with('.') => host.ends_with(subdomains),
                // hyper's matcher knows domains, addresses and networks.
                _ => Matcher::builder()
                    .all("http://proxy")
                    .no(item)
                    .build()
                    .intercept(server)
                    .is_none(),
            }
        })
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
