//! vSphere: finds a VM by its BIOS UUID and reads its device list.

mod disks;
mod soap;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures::future::try_join_all;
use roxmltree::Node;
use unmoor_core::model::drivers::VSPHERE;

use self::{
    disks::{Device, Machine},
    soap::{Api, Login, incomplete},
};
use super::{
    NIL_UUID, PARALLEL_REQUESTS, Platform,
    http::Client,
    secret::Secret,
    session::{Failure, Session},
    tls::Trust,
    unknown_state, uuid_of, word,
    xml::Element,
};
use crate::witnesses::cloud::witness::{Answer, Power, Question, Unknown, Vm, Witness};

pub(super) const PLATFORM: Platform = Platform::new(
    "vsphere",
    |secret| secret.has_any(&["server", "username"]),
    |setup| Ok(Arc::new(Vsphere::new(setup.secret)?)),
);

pub struct Vsphere {
    api: Api,
    username: String,
    password: String,
    session: Session<Login>,
}

impl Vsphere {
    pub fn new(secret: Secret<'_>) -> Result<Self, Unknown> {
        let server = secret.url("server")?;
        Ok(Self {
            username: secret.required("username")?,
            password: secret.password("password")?,
            api: Api {
                client: Client::new(Trust::from_secret(secret, false)?)?,
                url: format!("{}/sdk", server.trim_end_matches("/sdk")),
            },
            session: Session::default(),
        })
    }

    async fn log_in(&self) -> Result<Login, Unknown> {
        self.api.log_in(&self.username, &self.password).await
    }

    async fn find(
        &self,
        login: &Login,
        uuid: &str,
        pinned: &str,
    ) -> Result<Option<Machine>, Failure> {
        let uuids = [uuid.to_owned(), other_byte_order(uuid)];
        // A search misses a VM that the account may not see, and finds its replicas, which keep its
        // UUID and are powered off. So only the pinned VM speaks for as long as it exists.
        if !pinned.is_empty()
            && let Some(vm) = self.read(login, pinned, &uuids).await?
        {
            return Ok(Some(vm));
        }
        let mut found = self.api.search(login, &uuids[0]).await?;
        if found.is_empty() {
            found = self.api.search(login, &uuids[1]).await?;
        }
        match found.as_slice() {
            [] => Ok(None),
            [only] => (self.read(login, only, &uuids).await?.map(Some))
                .ok_or_else(|| soap::fault("ManagedObjectNotFound")),
            _ => Err(Unknown::new("several VMs in vCenter have this BIOS UUID").into()),
        }
    }

    async fn read(
        &self,
        login: &Login,
        reference: &str,
        uuids: &[String],
    ) -> Result<Option<Machine>, Failure> {
        let read = |object: Node<'_, '_>| read_vm(object, reference, uuids);
        self.api.retrieve(login, reference, read).await
    }

    /// Adds what the first-class disks' own records say.
    async fn describe(
        &self,
        login: &Login,
        machine: Machine,
        locating: bool,
    ) -> Result<Vm, Failure> {
        let mut disks = Vec::new();
        for devices in machine.devices.chunks(PARALLEL_REQUESTS) {
            let records = devices.iter().map(|device| async move {
                match (&device.id, &device.datastore) {
                    (Some(id), Some(datastore)) if !locating => {
                        self.api.disk_record(login, id, datastore).await
                    }
                    _ => Ok(None),
                }
            });
            let both = devices.iter().zip(try_join_all(records).await?);
            disks.extend(both.map(|(device, record)| machine.disk(device, record.as_ref())));
        }
        Ok(Vm {
            reference: machine.reference,
            power: machine.power,
            disks,
        })
    }
}

#[tonic::async_trait]
impl Witness for Vsphere {
    /// A vCenter's load is shared by all of its users.
    fn account(&self) -> String {
        self.api.url.clone()
    }

    async fn check(&self, _: &str) -> Result<(), Unknown> {
        let search =
            |login: Arc<Login>| async move { self.api.search(&login, NIL_UUID).await.map(drop) };
        self.session.run(|| self.log_in(), search).await
    }

    async fn look(&self, question: &Question) -> Result<Answer, Unknown> {
        let uuid = &uuid_of(&question.provider_id)?;
        let look = |login: Arc<Login>| async move {
            let vm = match self.find(&login, uuid, &question.reference).await? {
                Some(machine) => Some(self.describe(&login, machine, question.locating).await?),
                None => None,
            };
            Ok(Answer::new(
                format!("vCenter {}", login.instance_uuid),
                VSPHERE,
                vm,
            ))
        };
        self.session.run(|| self.log_in(), look).await
    }
}

/// SMBIOS stores a UUID's first three groups little-endian, and not every reader undoes that.
fn other_byte_order(uuid: &str) -> String {
    let groups = uuid.split('-').enumerate().map(|(index, group)| {
        let mut bytes = hex::decode(group).unwrap_or_default();
        if index < 3 {
            bytes.reverse();
        }
        hex::encode(bytes)
    });
    groups.collect::<Vec<_>>().join("-")
}

fn read_vm(object: Node<'_, '_>, reference: &str, uuids: &[String]) -> Result<Machine, Unknown> {
    let property = |name: &str| {
        let mut properties = object.all("propSet");
        let found = properties.find(|property| property.value("name") == Some(name));
        found.and_then(|p| p.at("val")).ok_or_else(incomplete)
    };
    let text = |name: &str| property(name)?.text().ok_or_else(incomplete);
    let connection = text("runtime.connectionState")?;
    if connection != "connected" {
        return Err(Unknown::new(format!(
            "vCenter shows the VM as {}, so its disk list may be stale",
            word(connection)
        )));
    }
    if !uuids.contains(&text("config.uuid")?.to_ascii_lowercase()) {
        return Err(Unknown::new("the VM in vCenter has another BIOS UUID"));
    }
    let power = match text("runtime.powerState")? {
        "poweredOn" | "suspended" => Power::On,
        "poweredOff" => Power::Off,
        other => return Err(unknown_state("vCenter", other)),
    };
    let devices: Vec<Device> = (property("config.hardware.device")?.children())
        .filter(|device| {
            device.kind() == Some("VirtualDisk") || device.at("capacityInKB").is_some()
        })
        .map(|device| Device::read(device).ok_or_else(incomplete))
        .collect::<Result<_, _>>()?;
    if devices.is_empty() {
        return Err(Unknown::new("vCenter lists not even a root disk on the VM"));
    }
    Ok(Machine {
        reference: reference.into(),
        power,
        has_snapshots: property("rootSnapshot").is_ok_and(|it| it.first_element_child().is_some()),
        devices,
    })
}
