//! The few vSphere SOAP calls that the witness makes.

use http::{Request, StatusCode};
use roxmltree::Node;

use super::super::{
    http::Client,
    is_word,
    session::{Failure, refused_login},
    word,
    xml::{self, Element, escape},
};
use crate::witnesses::cloud::witness::Unknown;

const SERVICE: &str = "vCenter";
/// Has every field that is read here, and later releases still serve it.
const API_VERSION: &str = "urn:vim25/6.7";
const PROPERTIES: [&str; 4] = [
    "config.uuid",
    "config.hardware.device",
    "runtime.connectionState",
    "runtime.powerState",
];

pub struct Api {
    pub client: Client,
    pub url: String,
}

pub struct Login {
    cookie: String,
    pub instance_uuid: String,
    search_index: String,
    property_collector: String,
}

/// A call's `…Response` element and the cookie that came with it, or the name of its fault.
type Outcome<'a> = Result<(Node<'a, 'a>, Option<&'a str>), &'a str>;

pub fn incomplete() -> Unknown {
    Unknown::new("vCenter sent an incomplete or unreadable reply")
}

pub fn fault(name: &str) -> Failure {
    let unknown = |cause: &str| Unknown::new(format!("vCenter {cause}"));
    match name {
        "NotAuthenticated" => Failure::Expired(unknown("does not accept the session")),
        "InvalidLogin" => refused_login(SERVICE, "the Secret's `username` or `password`").into(),
        "NoPermission" => {
            unknown("answered NoPermission: the account needs Read-only on the VMs").into()
        }
        other => unknown(&format!("answered {}", word(other))).into(),
    }
}

impl Api {
    async fn call<T>(
        &self,
        cookie: Option<&str>,
        (method, kind, this): (&str, &str, &str),
        arguments: &str,
        read: impl FnOnce(Outcome<'_>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let this = escape(this);
        let envelope = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\
             <soapenv:Envelope xmlns:soapenv=\"http://schemas.xmlsoap.org/soap/envelope/\">\
             <soapenv:Body><{method} xmlns=\"urn:vim25\">\
             <_this type=\"{kind}\">{this}</_this>{arguments}\
             </{method}></soapenv:Body></soapenv:Envelope>"
        );
        let mut request = Request::post(&self.url)
            .header("content-type", "text/xml; charset=utf-8")
            .header("soapaction", API_VERSION);
        if let Some(cookie) = cookie {
            request = request.header("cookie", cookie);
        }
        let reply = self.client.send(SERVICE, request, envelope).await?;
        let document = xml::parse(&reply)?;
        let root = document.root_element();
        if let Some(failed) = root.at("Body/Fault") {
            let detail = failed.at("detail").and_then(|d| d.first_element_child());
            let name = detail.map(|d| d.kind().unwrap_or(d.tag_name().name()));
            return read(Err(name.unwrap_or("ServerFault").trim_end_matches("Fault")));
        }
        if reply.status != StatusCode::OK {
            return Err(reply.unexpected().into());
        }
        let response = root.at(&format!("Body/{method}Response"));
        let cookie = (reply.headers.get_all("set-cookie").iter())
            .filter_map(|value| value.to_str().ok()?.split(';').next())
            .find(|cookie| cookie.starts_with("vmware_soap_session="));
        read(Ok((response.ok_or_else(incomplete)?, cookie)))
    }

    pub async fn log_in(&self, username: &str, password: &str) -> Result<Login, Unknown> {
        let target = (
            "RetrieveServiceContent",
            "ServiceInstance",
            "ServiceInstance",
        );
        let content = self.call(None, target, "", |outcome| {
            let content = outcome.map_err(fault)?.0.at("returnval");
            let field = |path| Some(content?.value(path)?.to_owned());
            let instance_uuid = field("about/instanceUuid").filter(|uuid| is_word(uuid));
            let instance_uuid = instance_uuid.ok_or_else(|| {
                Unknown::new("the Secret's `server` is not a vCenter: it has no instance UUID")
            })?;
            let login = Login {
                cookie: String::new(),
                instance_uuid,
                search_index: field("searchIndex").ok_or_else(incomplete)?,
                property_collector: field("propertyCollector").ok_or_else(incomplete)?,
            };
            Ok((login, field("sessionManager").ok_or_else(incomplete)?))
        });
        let (login, manager) = content.await?;
        let (username, password) = (escape(username), escape(password));
        let arguments = format!("<userName>{username}</userName><password>{password}</password>");
        let target = ("Login", "SessionManager", &*manager);
        let cookie = self.call(None, target, &arguments, |outcome| {
            Ok(outcome.map_err(fault)?.1.ok_or_else(incomplete)?.to_owned())
        });
        let cookie = cookie.await?;
        Ok(Login { cookie, ..login })
    }

    /// The references of the VMs with this BIOS UUID that the account can see.
    pub async fn search(&self, login: &Login, uuid: &str) -> Result<Vec<String>, Failure> {
        let target = ("FindAllByUuid", "SearchIndex", &*login.search_index);
        let arguments = format!(
            "<uuid>{uuid}</uuid><vmSearch>true</vmSearch><instanceUuid>false</instanceUuid>"
        );
        let found = self.call(Some(&login.cookie), target, &arguments, |outcome| {
            let references = outcome.map_err(fault)?.0.all("returnval");
            let references = references.map(|node| node.text().map(str::to_owned));
            Ok(references.collect::<Option<_>>().ok_or_else(incomplete)?)
        });
        found.await
    }

    /// Hands a VM's properties to `read`. `None` if vCenter says that it has no such object.
    pub async fn retrieve<T>(
        &self,
        login: &Login,
        reference: &str,
        read: impl FnOnce(Node<'_, '_>) -> Result<T, Unknown>,
    ) -> Result<Option<T>, Failure> {
        let collector = &*login.property_collector;
        let target = ("RetrievePropertiesEx", "PropertyCollector", collector);
        let paths = PROPERTIES.join("</pathSet><pathSet>");
        let reference = escape(reference);
        let arguments = format!(
            "<specSet><propSet><type>VirtualMachine</type><pathSet>{paths}</pathSet></propSet>\
             <objectSet><obj type=\"VirtualMachine\">{reference}</obj></objectSet></specSet>\
             <options></options>"
        );
        let found = self.call(Some(&login.cookie), target, &arguments, |outcome| {
            let result = match outcome {
                Err("ManagedObjectNotFound") => return Ok(None),
                outcome => outcome.map_err(fault)?.0.at("returnval"),
            };
            // A token means that more is to come.
            let whole = result.filter(|result| result.at("token").is_none());
            let object = whole.and_then(|r| r.at("objects")).ok_or_else(incomplete)?;
            // An expired session or a missing privilege comes as HTTP 200, like a VM with no disks.
            if let Some(missing) = object.at("missingSet") {
                let name = missing.at("fault/fault").and_then(Element::kind);
                return Err(name.map_or_else(|| incomplete().into(), fault));
            }
            Ok(Some(read(object)?))
        });
        found.await
    }
}
