# Bakes one base and any image sets into a machine. The null builder reaches a host that is running already:
# put your cloud's or hypervisor's builder in its place.

variable "result" {
  description = "The folder that `kubebale build --public` wrote"
  default     = "public"
}

variable "base" {
  default = "base-control-plane-amd64"
}

variable "image_sets" {
  description = "The image sets to bake too, such as images-apps-amd64"
  type        = list(string)
  default     = []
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
  result   = abspath(var.result)
  outputs  = jsondecode(file("${local.result}/index.json")).outputs
  archives = [for output in concat([var.base], var.image_sets) : local.outputs[output]]
}

source "null" "host" {
  ssh_host             = var.host
  ssh_username         = var.user
  ssh_private_key_file = var.key
}

build {
  sources = ["source.null.host"]

  provisioner "file" {
    sources     = [for archive in local.archives : "${local.result}/${archive.file}"]
    destination = "/var/tmp/"
  }

  provisioner "shell" {
    execute_command = "${var.user == "root" ? "" : "sudo "}sh -e {{ .Path }}"
    inline = flatten([for archive in local.archives : [
      "test ${archive.secret} = false",
      "echo '${archive.sha256}  /var/tmp/${archive.file}' | sha256sum -c",
      "tar -xzf /var/tmp/${archive.file} -C /",
      "rm /var/tmp/${archive.file}",
    ]])
  }

  # Each clone would otherwise import the images at its first boot. A chroot has no containerd, and leaves it to them.
  provisioner "shell" {
    execute_command = "${var.user == "root" ? "" : "sudo "}sh -e {{ .Path }}"
    inline = [
      "if systemd-detect-virt --quiet --chroot || [ ! -d /run/systemd/system ]; then exit 0; fi",
      "systemctl daemon-reload",
      "if [ ! -d /var/lib/kubebale/images ] || ! systemctl cat containerd > /dev/null; then exit 0; fi",
      "systemctl restart containerd",
      "systemctl restart kubebale-images",
      "systemctl stop containerd",
      "# containerd makes this id again, so that each clone has its own.",
      "rm -f /var/lib/containerd/io.containerd.grpc.v1.introspection/uuid",
      "sync",
    ]
  }
}
