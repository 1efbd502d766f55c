"""A report as text, JSON, FHIR, DICOM, HL7 or training rows."""
