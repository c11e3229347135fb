# The models that zoo.load finds by name. Each is the bundle of that name in this folder, unless it has a `source`.
# To add your own, run `zoo publish MODEL --to hf-hub:org/name` and paste the entry that it prints.
resnet18.kather2016:
efficientnet_b0.midog21:
swin_tiny.kather2016:
swin_tiny.gbmatch:
  unpackaged: it carries its data's GPL-3.0 terms
