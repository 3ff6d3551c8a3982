# Bakes one base archive into a machine. The null builder reaches a host that is running already:
# put your cloud's or hypervisor's builder in its place.

variable "result" {
  description = "The folder that `kubebale build --public` wrote"
  default     = "public"
}

variable "base" {
  default = "base-control-plane-amd64"
}

variable "host" {
  type = string
}

variable "user" {
  default = "root"
}

variable "key" {
  description = "The SSH private key's file"
  default     = "~/.ssh/id_ed25519"
}

locals {
  result  = abspath(var.result)
  archive = jsondecode(file("${local.result}/index.json")).outputs[var.base]
}

source "null" "host" {
  ssh_host             = var.host
  ssh_username         = var.user
  ssh_private_key_file = var.key
}

build {
  sources = ["source.null.host"]

  provisioner "file" {
    source      = "${local.result}/${local.archive.file}"
    destination = "/var/tmp/kubebale-base.tar.gz"
  }

  provisioner "shell" {
    execute_command = "${var.user == "root" ? "" : "sudo "}sh -e {{ .Path }}"
    inline = [
      "test ${local.archive.secret} = false",
      "echo '${local.archive.sha256}  /var/tmp/kubebale-base.tar.gz' | sha256sum -c",
      "tar -xzf /var/tmp/kubebale-base.tar.gz -C /",
      "rm /var/tmp/kubebale-base.tar.gz",
    ]
  }
}
