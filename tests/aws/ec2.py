"""The EC2 half of the stand-in. It has hardware and look-ups that moto lacks."""

from tests.aws.wire import AwsError, values


def instance_type(cpus, gib, arch="x86_64", gpu=None):
    info = {
        "VCpuInfo": {"DefaultVCpus": cpus},
        "MemoryInfo": {"SizeInMiB": gib * 1024},
        "ProcessorInfo": {"SupportedArchitectures": [arch]},
    }
    if gpu:
        info["GpuInfo"] = {"Gpus": [dict(zip(("Manufacturer", "Name", "Count"), gpu, strict=True))]}
    return info


TYPES = {
    "m5.xlarge": instance_type(4, 16),
    "c5.2xlarge": instance_type(8, 16),
    "r5.large": instance_type(2, 16),
    "r5.xlarge": instance_type(4, 32),
    "m6g.xlarge": instance_type(4, 16, "arm64"),
    "g4dn.xlarge": instance_type(4, 16, gpu=("NVIDIA", "T4", 1)),
    "g5.12xlarge": instance_type(48, 192, gpu=("NVIDIA", "A10G", 4)),
    "g4ad.8xlarge": instance_type(32, 128, gpu=("AMD", "Radeon Pro V520", 2)),
    "dl1.24xlarge": instance_type(96, 768, gpu=("Habana", "Gaudi HL-205", 8)),
    "x1.odd": instance_type(4, 16, gpu=("Acme", "Z1", 1)),
}
IMAGES = {"ami-x86": "x86_64", "ami-arm": "arm64"}


class Ec2:
    def __init__(self):
        self.launch_times = {}
        self.templates = {"standard": {"InstanceType": "m5.xlarge", "ImageId": "ami-x86"}}

    def describe_instances(self, params):
        keys = [key for key in values(params, "Filter.1.Value") if key in self.launch_times]
        instances = [{"InstanceId": key, "LaunchTime": self.launch_times[key]} for key in keys]
        return {"Reservations": [{"Instances": instances}]}

    def describe_launch_template_versions(self, params):
        if not (data := self.templates.get(params["LaunchTemplateName"])):
            raise AwsError("InvalidLaunchTemplateName.NotFoundException", "no such launch template")
        if params.get("ResolveAlias") == "true":
            data = data | {"ImageId": data["ImageId"].rpartition("/")[2]}
        return {"LaunchTemplateVersions": [{"LaunchTemplateData": data}]}

    def describe_instance_types(self, params):
        names = values(params, "InstanceType")
        if unknown := set(names) - TYPES.keys():
            raise AwsError("InvalidInstanceType", f"these do not exist: {unknown}")
        return self.page("InstanceTypes", [{"InstanceType": n, **TYPES[n]} for n in names], params)

    def describe_images(self, params):
        found = [IMAGES[key] for key in values(params, "ImageId") if key in IMAGES]
        return {"Images": [{"Architecture": arch, "VirtualizationType": "hvm"} for arch in found]}

    def get_instance_types_from_instance_requirements(self, params):
        def meets(info):
            makers = values(params, "InstanceRequirements.AcceleratorManufacturer")
            gpus = info.get("GpuInfo", {}).get("Gpus", [])
            return (
                info["VCpuInfo"]["DefaultVCpus"] >= least("VCpuCount")
                and info["MemoryInfo"]["SizeInMiB"] >= least("MemoryMiB")
                and info["ProcessorInfo"]["SupportedArchitectures"]
                == values(params, "ArchitectureType")
                and (not makers or any(gpu["Manufacturer"].lower() in makers for gpu in gpus))
            )

        def least(key):
            return int(params[f"InstanceRequirements.{key}.Min"])

        found = [{"InstanceType": name} for name, info in TYPES.items() if meets(info)]
        return self.page("InstanceTypes", found, params)
