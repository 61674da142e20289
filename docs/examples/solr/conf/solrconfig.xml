<?xml version="1.0" encoding="UTF-8"?>
<config>
  <luceneMatchVersion>LATEST</luceneMatchVersion>
  <schemaFactory class="ClassicIndexSchemaFactory"/>
  <requestHandler name="/select" class="solr.SearchHandler"/>
  <queryParser name="ltr" class="org.apache.solr.ltr.search.LTRQParserPlugin"/>
  <transformer name="features"
               class="org.apache.solr.ltr.response.transform.LTRFeatureLoggerTransformerFactory"/>
</config>
