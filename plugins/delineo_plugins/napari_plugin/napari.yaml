name: delineo
display_name: Delineo
categories: [Annotation, IO, Measurement, Segmentation]
contributions:
  commands:
    - id: delineo.read
      title: Open slides, scans and their outlines
      python_name: delineo_plugins.napari_plugin.readers:get_reader
    - id: delineo.write
      title: Save outlines on their image's geometry
      python_name: delineo_plugins.napari_plugin.writers:write_layers
    - id: delineo.sample
      title: Make a synthetic slide
      python_name: delineo_plugins.napari_plugin.readers:load_sample_slide
    - id: delineo.segment
      title: Segment
      python_name: delineo_plugins.napari_plugin.docks:SegmentDock
    - id: delineo.refine
      title: Refine
      python_name: delineo_plugins.napari_plugin.docks:RefineDock
    - id: delineo.consensus
      title: Consensus
      python_name: delineo_plugins.napari_plugin.docks:ConsensusDock
    - id: delineo.measure
      title: Measure
      python_name: delineo_plugins.napari_plugin.docks:MeasureDock
  readers:
    - command: delineo.read
      accepts_directories: true
      # PNG, JPEG, BMP and WebP are left to napari: they state no pixel size.
      filename_patterns: [
        "*.svs", "*.ndpi", "*.mrxs", "*.scn", "*.bif", "*.vms", "*.vmu", "*.svslide", "*.czi",
        "*.tif", "*.tiff", "*.btf", "*.tf2", "*.tf8", "*.qptiff",
        "*.zarr", "*zarr.json", "*.zattrs", "*.zgroup", "*.zarray",
        "*.dcm", "*.nii", "*.nii.gz", "*.nrrd", "*.nhdr",
        "*.geojson", "*.geojson.gz", "*.geojson.zip", "*.xml", "*.ndpa", "*.annotations",
      ]
  writers:
    # Taking several types also puts it behind napari's own writers, so that a plain
    # layer.save("labels.tif") goes on doing what it did.
    - command: delineo.write
      display_name: outlines
      layer_types: ["labels*", "shapes*", "points*"]
      filename_extensions:
        [.geojson, .xml, .tif, .png, .nii.gz, .nii, .nrrd, .seg.nrrd, .dcm, .rtss.dcm]
  sample_data:
    - command: delineo.sample
      key: slide
      display_name: Synthetic H&E slide
  widgets:
    - { command: delineo.segment, display_name: Segment, tabify: true }
    - { command: delineo.refine, display_name: Refine, tabify: true }
    - { command: delineo.consensus, display_name: Consensus, tabify: true }
    - { command: delineo.measure, display_name: Measure, tabify: true }
