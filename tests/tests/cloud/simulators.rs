//! The simulated platforms, and the changes that a provider or a CSI driver would make on them.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::{Value, json};
use unmoor_tests::{
    binaries::tool,
    host::{
        free_address,
        pki::ServingCertificate,
        process::{Process, command},
        uuid,
        wait::DEADLINE,
    },
};

pub const PASSWORD: &str = "correct <horse> & staple";
pub const REGION: &str = "eu-west-1";

fn post(address: SocketAddr, path: &str, headers: &str, body: &str) -> Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(DEADLINE))?;
    let length = body.len();
    let head = format!("POST {path} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {length}\r\n");
    stream.write_all(format!("{head}{headers}\r\n{body}").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    ensure!(
        reply.split(' ').nth(1) == Some("200"),
        "{path} {body}: {reply}"
    );
    Ok(reply)
}

pub fn serve(
    what: &str,
    run: std::process::Command,
    dir: &Path,
    address: SocketAddr,
) -> Result<Process> {
    let process = Process::start(run, &dir.join(format!("{what}.log")))?;
    process.wait_ready(what, || TcpStream::connect(address).is_ok())?;
    Ok(process)
}

/// govmomi's simulator, over TLS.
pub struct Vcenter {
    address: SocketAddr,
    control: SocketAddr,
    certificate: ServingCertificate,
    _process: Process,
}

impl Vcenter {
    /// `release` is the API version that it claims, such as `7.0.3.0`.
    pub fn start(dir: &Path, release: &str) -> Result<Self> {
        let (address, control) = (free_address()?, free_address()?);
        let name = format!("vcenter-{}", address.port());
        let own = dir.join(&name);
        fs::create_dir(&own)?;
        let certificate = ServingCertificate::create(&own)?;
        let mut run = command(tool("vcsim")?);
        run.env("TMPDIR", &own)
            .args([format!("-listen={address}"), format!("-control={control}")])
            .args([
                "-username=reader",
                "-password",
                PASSWORD,
                "-api-version",
                release,
            ])
            .args([Path::new("-cert"), &certificate.cert_file])
            .args([Path::new("-key"), &certificate.key_file]);
        Ok(Self {
            address,
            control,
            certificate,
            _process: serve(&name, run, dir, control)?,
        })
    }

    /// A Secret's data, as `echo` would have left it.
    pub fn secret(&self) -> Value {
        json!({
            "server": format!("{}\n", self.address),
            "username": "reader\n",
            "password": format!("{PASSWORD}\n"),
            "ca.crt": self.certificate.ca,
        })
    }

    pub fn thumbprint(&self) -> Result<String> {
        let pem = fs::read_to_string(&self.certificate.cert_file)?;
        let der = BASE64_STANDARD.decode(
            pem.lines()
                .filter(|l| !l.starts_with('-'))
                .collect::<String>(),
        )?;
        Ok(hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &der)))
    }

    /// An operation of `fixtures/vcsim/inventory.go` on the VM with this BIOS UUID.
    pub fn change(&self, operation: &str, vm: &str, mut details: Value) -> Result<()> {
        details["VM"] = vm.into();
        post(
            self.control,
            &format!("/{operation}"),
            "",
            &details.to_string(),
        )
        .map(drop)
    }

    pub fn apply(&self, operation: &str, vm: &str) -> Result<()> {
        self.change(operation, vm, json!({}))
    }

    /// Makes a running VM with a root disk, and returns its BIOS UUID.
    pub fn create_vm(&self) -> Result<String> {
        let vm = uuid();
        self.apply("create", &vm)?;
        Ok(vm)
    }

    /// Attaches a first-class disk, and returns its volume handle.
    pub fn attach(&self, vm: &str) -> Result<String> {
        let id = uuid();
        let disk = json!({ "File": format!("{id}.vmdk"), "ID": id, "UUID": uuid() });
        self.change("attach", vm, disk)?;
        Ok(id)
    }

    /// `name` is a first-class disk's handle, or a path with no `.vmdk`.
    pub fn detach(&self, vm: &str, name: &str) -> Result<()> {
        self.change("detach", vm, json!({ "File": format!("{name}.vmdk") }))
    }
}

/// moto, as EC2, STS and IAM.
pub struct Moto {
    address: SocketAddr,
    process: Process,
}

/// The text of the first element with this name.
pub fn element(xml: &str, name: &str) -> Result<String> {
    let rest = xml.split_once(&format!("<{name}>")).map(|(_, rest)| rest);
    let text = rest.and_then(|rest| rest.split('<').next());
    Ok(text.with_context(|| format!("no {name} in {xml}"))?.into())
}

impl Moto {
    pub fn start(dir: &Path) -> Result<Self> {
        let address = free_address()?;
        let mut run = command(tool("moto")?);
        run.args(["--host", "127.0.0.1", "--port", &address.port().to_string()])
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
        let process = serve("moto", run, dir, address)?;
        Ok(Self { address, process })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn secret(&self, region: &str) -> Value {
        json!({ "AccessKeyID": "any", "SecretAccessKey": "any", "region": region, "endpoint": self.url() })
    }

    /// An unsigned call. moto takes the service and the region from the header.
    pub fn call(&self, service: &str, action: &str) -> Result<String> {
        let headers = format!(
            "Content-Type: application/x-www-form-urlencoded\r\nAuthorization: AWS4-HMAC-SHA256 \
             Credential=rig/20200101/{REGION}/{service}/aws4_request, SignedHeaders=host, Signature=0\r\n"
        );
        post(self.address, "/", &headers, &format!("Action={action}"))
    }

    /// From now on, it checks every call's signature and IAM policy.
    pub fn enforce_iam(&self) -> Result<()> {
        post(
            self.address,
            "/moto-api/reset-auth",
            "Content-Type: text/plain\r\n",
            "0",
        )
        .map(drop)
    }

    /// How many calls it has answered.
    pub fn calls(&self) -> usize {
        self.process.output().matches("POST / ").count()
    }

    pub fn run_instance(&self) -> Result<String> {
        let action = "RunInstances&ImageId=ami-12345678&MinCount=1&MaxCount=1";
        element(&self.call("ec2", action)?, "instanceId")
    }

    /// Attaches a new volume where the EBS driver would, and returns its ID.
    pub fn attach(&self, instance: &str) -> Result<String> {
        let created = self.call(
            "ec2",
            &format!("CreateVolume&Size=1&AvailabilityZone={REGION}a"),
        )?;
        let volume = element(&created, "volumeId")?;
        self.move_volume("Attach", instance, &volume)?;
        Ok(volume)
    }

    /// `verb` is `Attach` or `Detach`.
    pub fn move_volume(&self, verb: &str, instance: &str, volume: &str) -> Result<()> {
        let action =
            format!("{verb}Volume&InstanceId={instance}&VolumeId={volume}&Device=/dev/xvdaa");
        self.call("ec2", &action).map(drop)
    }
}
