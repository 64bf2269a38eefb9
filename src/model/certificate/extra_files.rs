//! Reads the fields of a Certificate that ask for more files in its Secret.

use serde::Deserialize;

use super::{fields::Fields, refusal::Refusal};
use crate::{
    pki::{Password, Pkcs12Profile},
    settings::{ExtraFiles, Pkcs12Spec, is_subdomain},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OutputFormatJson {
    #[serde(rename = "type")]
    type_: String,
}

/// Takes `additionalOutputFormats` and `keystores` out of `spec`.
pub fn read(spec: &mut Fields<'_>) -> Result<ExtraFiles, Refusal> {
    const FORMATS: &str = "additionalOutputFormats";
    let mut files = ExtraFiles::default();
    for format in spec.take::<Vec<OutputFormatJson>>(FORMATS)? {
        match format.type_.as_str() {
            "DER" => files.der_key = true,
            "CombinedPEM" => files.combined_pem = true,
            _ => return Err(spec.invalid(FORMATS, "use the type DER or CombinedPEM")),
        }
    }
    let mut keystores = spec.nested("keystores")?;
    // Where `create` is not set, the other fields of a keystore ask for nothing.
    if keystores.nested("jks")?.take::<bool>("create")? {
        return Err(Refusal::unsupported("spec.keystores.jks"));
    }
    let mut pkcs12 = keystores.nested("pkcs12")?;
    if pkcs12.take::<bool>("create")? {
        files.pkcs12 = Some(read_pkcs12(pkcs12)?);
    }
    keystores.finish()?;
    Ok(files)
}

fn read_pkcs12(mut fields: Fields<'_>) -> Result<Pkcs12Spec, Refusal> {
    let profile = match fields.take::<String>("profile")?.as_str() {
        // Whatever reads cert-manager's default, 40-bit RC2, reads 3DES too. OpenSSL 3 reads only
        // the latter.
        "" | "LegacyRC2" | "LegacyDES" => Pkcs12Profile::LegacyDes,
        "Modern2023" => Pkcs12Profile::Modern2023,
        other => {
            return Err(Refusal::unsupported(&format!(
                "{other} as spec.keystores.pkcs12.profile"
            )));
        }
    };
    let literal: Option<String> = fields.take("password")?;
    let mut reference = fields.nested("passwordSecretRef")?;
    let secret: String = reference.take("name")?;
    let key: String = reference.take("key")?;
    reference.finish()?;
    fields.finish()?;

    let mut pkcs12 = Pkcs12Spec {
        profile,
        password_source: None,
        password: None,
    };
    match literal {
        Some(_) if !secret.is_empty() => {
            return Err(fields.invalid("password", "it excludes passwordSecretRef; keep one"));
        }
        Some(text) => {
            let wrong =
                || fields.invalid("password", "PKCS#12 cannot encode one of its characters");
            pkcs12.password = Some(Password::new(text.as_bytes()).ok_or_else(wrong)?);
        }
        None if is_subdomain(&secret, 253) && !key.is_empty() => {
            pkcs12.password_source = Some((secret, key))
        }
        None => {
            return Err(fields.invalid(
                "passwordSecretRef",
                "give the name of a Secret and a key, or set password",
            ));
        }
    }
    Ok(pkcs12)
}
